"""The state database: what a site remembers across a restart."""
