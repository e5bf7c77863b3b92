"""SQLAlchemy's dialects for `gds+http://` and `gds+https://`.

Each is SQLAlchemy's own for the database behind the factory, and `entry` chooses it. `base` has the changes that all
share, `reflection` reads `databaseSchema`, and each other file adapts one family of databases.
"""
