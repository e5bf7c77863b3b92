"""`gds query --estimate`."""

from gds.builder.values import Untyped
from gds.cli.terminal import printable
from gds.client.connect import connect


def show(factory: str, sql: str, typed_in: list[str]) -> None:
    with connect(factory) as session:
        found = session.estimate(sql, list(map(Untyped, typed_in)))
    lines = [
        f"{name:<6} {'unknown' if count is None else f'about {count:,}'}"
        for name, count in (("Rows", found.rows), ("Bytes", found.bytes))
    ]
    lines += [found.note, *(["", *found.plan.split("\n")] if found.plan else [])]
    print(*map(printable, lines), sep="\n")
