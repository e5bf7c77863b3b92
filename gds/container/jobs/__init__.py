"""Work that goes on without its caller: stored, scheduled, retried, and run by one server at a time."""
