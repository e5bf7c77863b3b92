"""What a caller asks of a job. It is stored as it was sent, and wsdl/jobs.xsd says what it may hold."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from gds import markup
from gds.errors import BadMessage, nearest
from gds.markup import GDS, XSD, Element, element


@dataclass(frozen=True)
class JobRules:
    """The XML element that says what a job is to do, with typed access to its children."""

    node: Element

    @classmethod
    def parse(cls, name: str, request: Element) -> "JobRules":
        """The request's children, in any order and namespace, as the type that the schema has for that name."""
        return cls(_normalised(name, request, f"{name.capitalize()}Type"))

    def altered(self, change: "JobRules") -> "JobRules":
        """A new rule replaces every existing rule of the same name. An empty one removes them."""
        named = {rule.tag for rule in change.node}
        kept = [rule for rule in self.node if rule.tag not in named]
        kept += [rule for rule in change.node if len(rule) or rule.text]
        name = markup.local_name(self.node)
        return JobRules.parse(name, element(self.node.tag, *kept))

    def __contains__(self, name: str) -> bool:
        return markup.child(self.node, name) is not None

    def text(self, name: str) -> str:
        """Empty if it is not given."""
        return next(iter(markup.texts(self.node, name)), "")

    def required(self, name: str) -> str:
        if not (text := self.text(name)):
            raise BadMessage(f"The {markup.local_name(self.node)} needs a {name}.")
        return text

    def texts(self, name: str) -> list[str]:
        """The texts of all rules of that name, with their blanks: a table or a column may have some in its name."""
        return [rule.text or "" for rule in markup.children(self.node, name)]

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        by_folded = {choice.casefold(): choice for choice in choices}
        if (text := self.text(name) or default).casefold() not in by_folded:
            raise BadMessage(f"There is no {name} '{text}'.", hint=nearest(text, choices))
        return by_folded[text.casefold()]

    def flag(self, name: str) -> bool:
        return self.choice(name, ("true", "false", "1", "0"), "false") in ("true", "1")

    def number(self, name: str, least: float, most: float) -> float | None:
        if not (text := self.text(name)):
            return None
        try:
            if least <= (number := float(text)) <= most:
                return number
        except ValueError:
            pass
        raise BadMessage(f"{name} must be a number from {least:g} to {most:g}, not '{text[:60]}'.")

    def children(self, name: str) -> Iterator["JobRules"]:
        return map(JobRules, markup.children(self.node, name))


def _normalised(name: str, given: Element, type_name: str) -> Element:
    if (terms := _types().get(type_name)) is None:
        if len(given):
            raise BadMessage(f"{name} holds text, not elements.", line=markup.line_of(given))
        return element(GDS(name), given.text or "", attributes={str(key): given.get(key) for key in given.attrib})
    for term, count in Counter(map(markup.local_name, given)).items():
        if term not in terms:
            raise BadMessage(f"There is no '{term}' in a {name}.", hint=nearest(term, terms))
        if count > 1 and "maxOccurs" not in terms[term].attrib:
            raise BadMessage(f"A {name} has one {term}, not {count}.")
    if (given.text or "").strip():
        raise BadMessage(f"{name} holds elements, not text.", hint=f"Choose from: {', '.join(terms)}.")
    parts = (
        _normalised(term, part, declared.get("type", "").removeprefix("gds:"))
        for term, declared in terms.items()
        for part in markup.children(given, term)
    )
    return element(GDS(name), *parts)


@cache
def _types() -> dict[str, dict[str, Element]]:
    schema = markup.parse((files("gds_wsdl") / "jobs.xsd").read_bytes())
    return {
        kind.get("name", ""): {child.get("name", ""): child for child in sequence}
        for kind in schema.iterfind(XSD("complexType"))
        for sequence in kind.iterfind(XSD("sequence"))
    }
