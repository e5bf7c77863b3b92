"""Finds the positions and counts in a stylesheet that reach across rows.

Its output need not show them: a test for the first 100,000 rows looks right in every block. So a copy of the stylesheet
notes what each of them counts. That must be the same for three like rows as for four.
"""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from itertools import count
from typing import Any

from lxml import etree

from gds.resources.sandbox.blocks_grammar import ALONE, AT_AN_END, XSLT

_NAMESPACE = "urn:gds:xslt:probe"
_EXPRESSIONS = {"select", "test", "match", "value", "count", "from"}
_STRING = """'[^']*'|"[^"]*\""""
_IN_BRACES = re.compile(rf"""\{{\{{|\{{((?:{_STRING}|[^}}'"])*)\}}""")
_TOKEN = re.compile(
    rf"{_STRING}|{AT_AN_END.pattern}|(?P<place>(?:position|last)\s*\(\s*\))"
    r"|(?P<opening>(?:count|sum)\s*\(|[(\[])|(?P<closing>[)\]])|[^\W\d][\w.:-]*|.",
    re.DOTALL,
)
_NO_OPERAND, _WITH_ZERO = re.compile(r"(?:^|\band|\bor)\s*$"), re.compile(rf"\s*(?:!?=|>)\s*0{ALONE}")

Functions = Mapping[tuple[str, str], Callable[..., object]]


class Probe:
    """An instrumented copy of a stylesheet, which records what its positions and counts cover."""

    def __init__(self, stylesheet: Any) -> None:
        self.functions: Functions = {(_NAMESPACE, "note"): self._note, (_NAMESPACE, "pick"): self._pick}
        self.stylesheet = deepcopy(stylesheet)
        # The only way in which lxml declares a prefix on an element that exists.
        self.stylesheet.set(f"{{{_NAMESPACE}}}probe", "")
        self._prefix = next(prefix for prefix, uri in self.stylesheet.nsmap.items() if uri == _NAMESPACE)
        self._ids = count()
        self._noted: set[tuple[object, object]] = set()
        for node in list(self.stylesheet.iter("*")):
            for name, text in node.items():
                is_expression = node.tag.startswith(XSLT) and name in _EXPRESSIONS
                node.set(name, self._noting(text) if is_expression else _IN_BRACES.sub(self._in_braces, text))
            if node.tag == f"{XSLT}number" and "value" not in node.attrib:
                self._note_number(node)

    def counts_rows(self, transform_like_rows: Callable[[int], object]) -> bool:
        """Among three rows there is already a first, a last, and one that is neither."""
        noted = []
        for rows in (3, 4):
            self._noted = set()
            transform_like_rows(rows)
            noted.append(self._noted)
        return noted[0] != noted[1]

    def _note(self, _: object, which: object, counted: object, value: object) -> object:
        self._noted.add((which, counted))
        return value

    def _pick(self, context: object, which: object, size: object, predicate: object) -> object:
        """A predicate that is a number is a position."""
        return self._note(context, which, size, True) if isinstance(predicate, float) else True

    def _call(self, function: str, counted: str, value: str) -> str:
        return f" {self._prefix}:{function}({next(self._ids)}, {counted}, {value})"

    def _in_braces(self, found: re.Match[str]) -> str:
        return found[0] if found[1] is None else f"{{{self._noting(found[1])}}}"

    def _noting(self, expression: str) -> str:
        """An expression with the same value."""
        text, around = "", []
        for token in _TOKEN.finditer(expression):
            if token["opening"]:
                around.append((text, token[0]))
                text = ""
            elif token["closing"] and around:
                before, opening = around.pop()
                whole = opening + text + token[0]
                tests_for_none = _NO_OPERAND.search(before) and _WITH_ZERO.match(expression, token.end())
                if opening == "[":
                    whole = f"[position() > 1 or{self._call('pick', 'last()', text)}]{whole}"
                elif opening != "(" and not tests_for_none:
                    whole = self._call("note", f"count({text})", whole)
                text = before + whole
            else:
                text += self._call("note", "last()", token[0]) if token["place"] else token[0]
        return text

    def _note_number(self, node: Any) -> None:
        number, name = dict(node.attrib), f"{self._prefix}:number"
        node.attrib.clear()
        node.tag = f"{XSLT}if"
        node.set("test", "true()")
        etree.SubElement(etree.SubElement(node, f"{XSLT}variable", name=name), f"{XSLT}number", number)
        etree.SubElement(node, f"{XSLT}value-of", select=self._call("note", f"string(${name})", "0"))
