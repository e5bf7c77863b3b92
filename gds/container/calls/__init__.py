"""How the site calls data services for one of its users: its own in the process, others through the guard."""
