"""Tells which activity a statement needs. The site checks it again, so a wrong guess is refused."""

from collections.abc import Iterator
from itertools import pairwise

from gds.dbapi.errors import NotSupportedError
from gds.resources.sql.statement import Purpose, SqlSyntax

# The literals and names of every database at once.
_SYNTAX = SqlSyntax(
    r"[eE]'(?:[^'\\]++|\\.|'')*+'?",
    r"'[^']*'?",
    r'"[^"]*"?',
    r"`[^`]*`?",
    r"\$(?P<tag>(?:[A-Za-z_]\w*+)?)\$.*?(?:\$(?P=tag)\$|\Z)",
    nested_comments=False,
    line_ends=r"\r\n",
)
_CHANGES = ("insert", "update", "delete", "merge", "replace")
_DEFINITIONS = ("create", "alter", "drop", "truncate", "comment")
_CONTROLS = ("begin", "start", "commit", "rollback", "savepoint", "release")


def purpose_of(sql: str) -> Purpose:
    words = _outer_words(sql)
    verb = next(words, "")
    if verb == "with":
        verb = next((word for before, word in pairwise(words) if before == ")" and word not in ("as", ",")), "")
    if verb in _CONTROLS:
        raise NotSupportedError(
            f"A statement cannot start with {verb.upper()}.",
            hint="The first write begins a transaction. End it with the connection's commit() or rollback().",
        )
    if verb in _CHANGES and "returning" in sql.lower() and "returning" in words:
        raise NotSupportedError("A write cannot return rows.", hint="Leave out RETURNING, and query the rows after it.")
    return Purpose.UPDATE if verb in _CHANGES + _DEFINITIONS else Purpose.CALL if verb == "call" else Purpose.QUERY


def defines(sql: str) -> bool:
    return next(_words(sql), "") in _DEFINITIONS


def inserts_parameters(sql: str) -> bool:
    """Whether it is an INSERT whose only parameters are all of one row of VALUES, and so take their columns' types."""
    words = list(_words(sql))
    row = ["values", "(", *",".join("?" * words.count("?")), ")"]
    start = words.index("?") - 2 if "?" in words else 0
    return words[:1] == ["insert"] and words[start : start + len(row)] == row


def _words(sql: str) -> Iterator[str]:
    return (token.lower() for token, is_blank in _SYNTAX.tokens(sql.removeprefix("\ufeff")) if not is_blank)


def _outer_words(sql: str) -> Iterator[str]:
    """The words outside all brackets, with a `)` for each pair of those."""
    depth = 0
    for word in _words(sql):
        depth += (word == "(") - (word == ")")
        if depth == 0:
            yield word
