"""Links, drivers, firmware, and fleets of real or emulated robots."""
