"""Look-up in the registry. Every criterion of a query must match, and case is ignored."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from gds import markup
from gds.errors import BadExpression, nearest
from gds.markup import Element
from gds.soap.locator import Locator

_CRITERIA = ("portType", "resource", "dbms", "keyword", "table", "column")
_MOST_CRITERIA = 100


@dataclass(frozen=True)
class SearchTerms:
    """The names and text that one entry can be found by."""

    # Pairs of a criterion and a whole value.
    names: frozenset[tuple[str, str]]
    # Everything that the entry says, in which a keyword is any part.
    text: str

    @classmethod
    def of(cls, member: Locator, content: Element) -> Self:
        names = [("portType", interface.rpartition("}")[2]) for interface in member.interfaces]
        for resource in markup.children(content, "resourceDescription"):
            names += [("resource", resource.get("name", "")), ("dbms", resource.get("dbms", ""))]
            for table in markup.children(resource, "table"):
                names += [("table", name) for name in _qualified(table.get("schema"), table.get("name", ""))]
                for column in markup.children(table, "column"):
                    names += [("column", name) for name in _qualified(table.get("name"), column.get("name", ""))]
        said = (str(part) for node in content.iter() for part in (node.text or "", *node.attrib.values()))
        return cls(frozenset((kind, name.casefold()) for kind, name in names), "\n".join(said).casefold())


def _qualified(owner: str | None, name: str) -> Iterable[str]:
    return (name, f"{owner}.{name}") if owner else (name,)


class Search:
    """The criteria of one queryRegistry expression."""

    def __init__(self, query: Element) -> None:
        self._names: set[tuple[str, str]] = set()
        self._keywords: set[str] = set()
        for criterion in query:
            kind, value = markup.local_name(criterion), (criterion.text or "").strip().casefold()
            if kind not in _CRITERIA:
                raise BadExpression(f"queryRegistry has no criterion '{kind}'.", hint=nearest(kind, _CRITERIA))
            if kind == "keyword":
                self._keywords.update(value.split())
            else:
                self._names.add((kind, value.rpartition(":")[2] if kind == "portType" else value))
        if len(self._names) + len(self._keywords) > _MOST_CRITERIA:
            raise BadExpression(f"queryRegistry takes at most {_MOST_CRITERIA} criteria and keywords.")

    def matches(self, terms: SearchTerms) -> bool:
        return self._names <= terms.names and all(keyword in terms.text for keyword in self._keywords)
