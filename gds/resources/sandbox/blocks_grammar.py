"""How a stylesheet asks for blocks, and what it may then not say."""

import re
import sys
from typing import Any

from lxml import etree

XSLT = "{http://www.w3.org/1999/XSL/Transform}"
OUR_XSLT = "{urn:gds:xslt}"

_ROWS = r"(?<![\w.-])(?:currentRow|row)\s*"
_PREDICATE = r"\[[^\[\]]*\]"
_POSITION, _LAST = r"position\(\s*\)", r"last\(\s*\)"
# No arithmetic follows.
ALONE = r"(?=\s*(?:$|[)\]};,]|and\b|or\b))"
# The first and the last row are the same in every division into blocks.
AT_AN_END = re.compile(
    r"(?:^|(?<=[(\[{;,])|(?<=\band)|(?<=\bor))\s*"
    rf"(?:{_POSITION}\s*(?:(?:!?=|>)\s*1|(?:!?=|<)\s*{_LAST})|{_LAST}\s*(?:!?=|>)\s*{_POSITION}){ALONE}"
    rf"|\[\s*(?:1|{_LAST})\s*\]"
)
_PICKS_ROWS = re.compile(rf"{_ROWS}\)?(?:{_PREDICATE})*\[(?:\s*\d+\s*\]|[^\[\]]*{_POSITION})")
# The values of other rows than the previous one. The checks at a seam see only a few of those.
_READS_OTHER_ROWS = re.compile(
    r"""(?:preceding|following)(?:-sibling)?\s*::\s*
    (?:(?:[\w.-]+:)?(?:currentRow|row)\s*(?!\[\s*1\s*\])[\[/]
    | \*\s*[\[/]\s*(?:\*|(?:[\w.-]+:)?col(?:umnValue)?(?![\w.-])))
    | (?:preceding|following)\s*::\s*(?:[\w.-]+:)?col(?:umnValue)?(?![\w.-])""",
    re.VERBOSE,
)
_ENDS_IN_ROWS = re.compile(rf"{_ROWS}(?:{_PREDICATE}\s*)*$")


def rows_in_a_block(stylesheet: Any) -> int:
    """For a stylesheet that has elements in our namespace."""
    ours = list(stylesheet.iter(f"{OUR_XSLT}*"))
    for node in ours:
        if node.tag != f"{OUR_XSLT}blocks" or node.getparent() is not stylesheet or node is not ours[0]:
            raise _error(node, f"{OUR_XSLT[1:-1]} has only one `blocks`, a child of xsl:stylesheet")
    rows = ours[0].get("rows")
    if set(ours[0].attrib) - {"rows"} or (rows is not None and not re.fullmatch(r"\s*[1-9][0-9]{0,17}\s*", rows)):
        raise _error(ours[0], "gds:blocks takes only `rows`, a whole number from 1")
    for node in stylesheet.iter("*"):
        if node.tag in (f"{XSLT}sort", f"{XSLT}key"):
            name = etree.QName(node).localname
            raise _error(node, f"with gds:blocks, xsl:{name} would see one block only. Sort and group in the query")
        if any(map(_READS_OTHER_ROWS.search, node.attrib.values())):
            raise _error(node, "with gds:blocks, a row sees only its own block. Compare rows in the query")
        if _counts_rows(node):
            raise _error(node, "with gds:blocks, a row's position counts within its block. Use gds:row-number()")
    return int(rows or sys.maxsize)


def _counts_rows(node: Any) -> bool:
    """The usual spellings. Some, such as a test for the first thousand rows, would look right in every block."""
    expressions = AT_AN_END.sub("", " ; ".join(node.attrib.values()))
    loop = next(node.iterancestors(f"{XSLT}for-each", f"{XSLT}template"), None)
    is_on_a_row = loop is not None and _ENDS_IN_ROWS.search(loop.get("select") or loop.get("match", ""))
    outside_predicates = re.sub(_PREDICATE, "", expressions)
    return bool(_PICKS_ROWS.search(expressions) or (is_on_a_row and re.search(_POSITION, outside_predicates)))


def _error(node: Any, why: str) -> SyntaxError:
    return SyntaxError(f"line {node.sourceline}: {why}")
