"""Quoting the names of tables, columns and roles."""


def quote_name(*parts: str | None, mark: str = '"') -> str:
    """A name as SQL quotes it. Several parts make a dotted name, from which an absent schema is left out."""
    return mark + f"{mark}.{mark}".join([part.replace(mark, mark * 2) for part in parts if part]) + mark


def quote_mark(dbms: str) -> str:
    """The `mark` that a database takes in every mode. `dbms` is its product's name."""
    return "`" if dbms in ("MariaDB", "MySQL") else '"'
