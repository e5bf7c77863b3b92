"""The services that a federation reads from."""
