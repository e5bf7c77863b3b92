"""A query as a perform document, a command and Python."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from gds.builder.document import Document
from gds.builder.values import Untyped


@dataclass(frozen=True)
class Snippets:
    """One query, written for each kind of client."""

    document: str
    command: str
    python: str

    @classmethod
    def of(cls, factory: str, sql: str, parameters: Sequence[str]) -> Self:
        words = [f"--param={value}" for value in parameters]
        words = [*words, "--", factory, sql] if sql.startswith("-") else [factory, sql, *words]
        given = f", [{', '.join(f'Untyped({value!r})' for value in parameters)}]" if parameters else ""
        python = [
            "import gds",
            *(["from gds.builder.values import Untyped"] if parameters else []),
            "",
            f"with gds.connect({factory!r}) as session:",
            f"    for row in session.query({sql!r}{given}):",
            "        print(row)",
        ]
        return cls(as_document(sql, parameters), shlex.join(["gds", "query", *words]), "\n".join(python))


def as_document(sql: str, parameters: Sequence[str] = ()) -> str:
    (document := Document()).sql_query_statement(sql, list(map(Untyped, parameters)), format="csv")
    return str(document)
