"""How DuckDB compares names, and those under which it offers a table's columns."""

from collections.abc import Sequence

from gds.rows import Column, Kind, distinct_names


def folded(name: str) -> str:
    """DuckDB ignores the case of names, quoted or not, but only in ASCII."""
    return name.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def view_column_names(given: Sequence[str]) -> list[str]:
    """DuckDB takes no empty name, none with a NUL, and no two that differ only in the case of ASCII letters."""
    names = [name.replace("\0", "\ufffd") or f"column{position}" for position, name in enumerate(given, 1)]
    lower = distinct_names([Column(folded(name), Kind.TEXT, "") for name in names])
    return [name + distinct[len(name) :] for name, distinct in zip(names, lower, strict=True)]
