"""Everything that stops robots: signals, stop requests and the supervisor process."""
