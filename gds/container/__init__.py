"""The OGSI container: hosts services, and gives them state, access control, audit, notification, jobs and calls."""
