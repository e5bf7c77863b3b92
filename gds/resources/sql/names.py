"""Quoting the names of tables, columns and roles."""


def quote_name(*parts: str | None, mark: str = '"') -> str:
    """A name as SQL quotes it. Several parts make a dotted name, from which an absent schema is left out."""
    present = [part for part in parts if part] or [""]
    return ".".join(mark + part.replace(mark, mark * 2) + mark for part in present)


def quote_mark(dbms: str) -> str:
    """The `mark` that a database takes in every mode. `dbms` is its product's name."""
    return "`" if dbms in ("MariaDB", "MySQL") else '"'
