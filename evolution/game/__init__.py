"""Evolution on a payoff matrix instead of robots, in finite populations and in the infinite limit."""
