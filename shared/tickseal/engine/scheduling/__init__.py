"""The tick: finds the runs that are due, and shares its steps and processes among them."""
