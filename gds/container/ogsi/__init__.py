"""OGSI 1.0: services, handles, lifetimes, service data and faults."""
