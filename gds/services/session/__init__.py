"""The Grid Database Service: one client's session with one resource."""
