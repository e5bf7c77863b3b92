"""The built-in activities, one family a file."""
