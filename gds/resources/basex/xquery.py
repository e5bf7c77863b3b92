"""Keeps a caller's XQuery inside its database.

BaseX lets even a login with no permission read the server's files, environment and network: by `fetch:`, `csv:doc`,
`import module`, the entities of `parse-xml` and more. So a query may call only standard functions that stay inside.

Where a string or comment ends in XQuery depends on the grammar, and BaseX's is not the standard's. The rules below
therefore take the whole text for code. They can refuse an innocent string, but nothing can hide from them in one.
"""

import re

from gds import markup
from gds.errors import LimitExceeded, NotPermitted

# No other thread runs during a search, and one of so many characters takes a fraction of a second.
_LONGEST = 2_000_000
_PREFIXES = ("fn", "xs", "math", "map", "array", "local")
_OUTWARD = (
    "parse-xml|parse-xml-fragment|serialize|transform|unparsed-text|unparsed-text-lines|unparsed-text-available"
    "|json-doc|environment-variable|environment-variables|function-lookup|load-xquery-module|trace"
)
# A comment, which starts with a bracket, can stand between any two tokens.
_REFUSED = re.compile(
    rf"""(?:{_OUTWARD})\s*[(\#]
    | Q\{{ | \(\#
    | import\s*(?:module|schema|\(:)
    | declare\s*(?:option|ft-option|\(:) | default\s*(?:function|\(:)
    | using\s*(?:stop|thesaurus|\(:)
    | namespace\s*(?:\(:|(?:{"|".join(_PREFIXES)})\s*[=(]) | xmlns:(?:{"|".join(_PREFIXES)})\s*=""",
    re.VERBOSE,
)
# The login keeps these inside the database. But they can lock the whole server, and hide the query from `jobs:stop`.
_OPENING = re.compile(
    r"""(?<![^\W\d])(?<![^\W\d]-)(?:doc|doc-available|collection(?!\(\))|uri-collection(?!\(\)))\s*[(\#]
    | =>\s*(?:\(:|[\w:-]*collection)""",
    re.VERBOSE,
)
_NAME = r"[-.\w\x80-\U0010ffff]"
_PREFIXED_CALL = re.compile(rf"(?<!{_NAME})(?=[-.0-9]*+({_NAME}++):({_NAME}++)\s*+[(#])")


def checked(query: str) -> str:
    if len(query) > _LONGEST:
        raise LimitExceeded(f"The XQuery has more than {_LONGEST:,} characters.", hint="Pass data as a variable.")
    if found := markup.FORBIDDEN.search(query) or _REFUSED.search(query):
        raise _refusal(query, found.start(), found[0])
    if found := _OPENING.search(query):
        error = _refusal(query, found.start(), found[0])
        error.hint = "collection() is all the documents, and document-uri(.) tells them apart."
        raise error
    for call in _PREFIXED_CALL.finditer(query):
        if call[1] not in _PREFIXES:
            raise _refusal(query, call.start(), f"{call[1]}:{call[2]}(")
    return query


def _refusal(query: str, position: int, text: str) -> NotPermitted:
    line = query.count("\n", 0, position) + 1
    return NotPermitted(
        f"Line {line} of the XQuery has '{markup.visible(text)}', which could reach outside the database.",
        hint="Use XQuery's standard functions. If this is only text in a string, pass the string as a variable.",
    )
