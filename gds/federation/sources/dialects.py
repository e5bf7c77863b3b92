"""A selection as SQL for one kind of database, with only those predicates that mean the same there."""

from gds.federation.schema import Selection


def statement(dbms: str, selection: Selection) -> tuple[str, list[object]]:
    """`dbms` is the source's `dataResourceManagementSystem`."""
    mark = "`" if dbms in ("MariaDB", "MySQL") else '"'

    def quoted(name: str) -> str:
        return mark + name.replace(mark, mark * 2) + mark

    table = ".".join(quoted(name) for name in (selection.table.schema, selection.table.name) if name)
    limit = "" if selection.limit is None else f" limit {selection.limit}"
    return f"select {', '.join(map(quoted, selection.columns)) or '1'} from {table}{limit}", []
