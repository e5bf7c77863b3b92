"""Parses a caller's SQL with sqlglot, within limits, and edits its text by position."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token

from gds.errors import LimitExceeded, SqlError
from gds.resources.duckdb.sql import SYNTAX

DEEPEST = 32
MOST_WORDS = 100_000
_TOO_DEEP = "The SQL is nested too deeply."
_FLATTEN = f"Brackets may be {DEEPEST} deep. Name inner queries in a WITH, and give each JOIN its own ON."
# sqlglot tries some constructs twice, so nesting them doubles its work each time.
_NODES_PER_TOKEN = 8
_LONGEST_KEPT = 1000


@dataclass(frozen=True)
class Edit:
    """A replacement of one span of the SQL's text."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class ParsedQuery:
    """A query's text, with its tokens and its tree."""

    sql: str
    tokens: list[Token]
    tree: exp.Expr


def parse_query(sql: str) -> ParsedQuery:
    """A short query is often repeated with other parameters, so its tree is shared. Never change a tree."""
    return (_kept if len(sql) <= _LONGEST_KEPT else _parse)(sql)


@lru_cache(64)
def _kept(sql: str) -> ParsedQuery:
    return _parse(sql)


def _parse(sql: str) -> ParsedQuery:
    dialect = Dialect.get_or_raise("duckdb")
    try:
        tokens = dialect.tokenize(plain := _without_comments(sql))
        parser = dialect.parser(max_nodes=1000 + _NODES_PER_TOKEN * len(tokens))
        trees = parser.parse(tokens, plain)
    except TokenError:
        raise SqlError("The SQL cannot be read: a quote is never closed, or a literal is malformed.") from None
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError) or parser._node_count > parser.max_nodes:
            raise LimitExceeded(_TOO_DEEP, hint=_FLATTEN) from None
        fault = error.errors[0] if error.errors else {}
        near = f"{fault.get('start_context', '')[-30:]}{fault.get('highlight', '')[:40]}"
        raise SqlError(
            f"The SQL cannot be read at line {fault.get('line', 1)}, near '{' '.join(near.split())}'.",
            hint="A federation takes DuckDB's SELECT. If this is valid there, write that part another way.",
        ) from None
    if len(trees) != 1 or trees[0] is None:
        raise SqlError("The SQL is not one query.")
    return ParsedQuery(sql, tokens, trees[0])


def _without_comments(sql: str) -> str:
    """Blanks replace them, so that positions stay the same."""
    parts, depth, words = [], 0, 0
    for token, blank in SYNTAX.tokens(sql):
        parts.append("\n".join(" " * len(line) for line in token.split("\n")) if blank else token)
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if depth > DEEPEST:
            raise LimitExceeded(_TOO_DEEP, hint=_FLATTEN)
        if (words := words + (not blank)) > MOST_WORDS:
            raise LimitExceeded(
                f"The SQL has more than {MOST_WORDS} words and signs.", hint="Upload a long list as a table."
            )
    return "".join(parts)


def apply_edits(sql: str, edits: Iterable[Edit]) -> str:
    """Insertions at one place keep their order."""
    parts, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        parts += [sql[done : edit.start], edit.text]
        done = edit.end
    return "".join([*parts, sql[done:]])


def replace_span(first: exp.Expr, last: exp.Expr, text: str) -> Edit:
    """An edit that replaces the text from one identifier to another."""
    return Edit(first.meta["start"], last.meta["end"] + 1, text)


def without_brackets(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def operands(node: exp.Expr, kind: type[exp.Expr]) -> list[exp.Expr]:
    """The operands of a chain of ANDs or ORs, however long and however bracketed."""
    found, pending = [], [node]
    while pending:
        if isinstance(node := without_brackets(pending.pop()), kind):
            pending += [node.expression, node.this]
        else:
            found.append(node)
    return found


def has_only(node: exp.Expr, *names: str) -> bool:
    """Whether it has no other clause or option, such as one that a later sqlglot adds."""
    return all(name in names or not value for name, value in node.args.items())
