"""What a session adds to its federation: imported sources, uploaded tables and a view of its running queries."""
