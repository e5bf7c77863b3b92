"""A query as a perform document, a command and Python."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from lxml import etree

from gds import documents, markup
from gds.documents import Untyped
from gds.markup import TYPES, Element


@dataclass(frozen=True)
class Equivalents:
    document: str
    command: str
    python: str

    @classmethod
    def of(cls, factory: str, sql: str, parameters: Sequence[str]) -> Self:
        root = markup.parse(documents.query(sql, list(map(Untyped, parameters)), "csv"))
        # Without its stream, the rows come in the reply.
        root.remove(root[-1])
        words = [f"--param={it}" for it in parameters]
        words = [*words, "--", factory, sql] if sql.startswith("-") else [factory, sql, *words]
        given = f", [{', '.join(f'Untyped({it!r})' for it in parameters)}]" if parameters else ""
        python = [
            "import gds",
            *(["from gds.documents import Untyped"] if parameters else []),
            "",
            f"with gds.connect({factory!r}) as session:",
            f"    for row in session.query({sql!r}{given}):",
            "        print(row)",
        ]
        return cls(pretty(root), shlex.join(["gds", "query", *words]), "\n".join(python))


def pretty(document: Element) -> str:
    """As a person would write it: indented, and with no prefixes."""
    root = etree.Element(document.tag, nsmap={None: TYPES})  # type: ignore[dict-item]
    root.extend(document)
    etree.cleanup_namespaces(root)
    etree.indent(root)
    return etree.tostring(root, encoding="unicode")
