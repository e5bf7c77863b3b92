"""A caller's SQL as sqlglot's tree, with the place of each word in the text."""

from collections.abc import Iterable
from dataclasses import dataclass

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
_NODES_FOR_A_WORD = 8
_BEFORE_A_QUERY = ("", "(", ")", "union", "intersect", "except", "all", "name")


@dataclass(frozen=True)
class Edit:
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class ParsedQuery:
    sql: str
    tokens: list[Token]
    tree: exp.Expr


def read(sql: str) -> ParsedQuery:
    dialect = Dialect.get_or_raise("duckdb")
    try:
        tokens = dialect.tokenize(plain := _without_comments(sql))
        trees = dialect.parser(max_nodes=1000 + _NODES_FOR_A_WORD * len(tokens)).parse(tokens, plain)
    except TokenError:
        raise SqlError("The SQL cannot be read: a quote is never closed, or a literal is malformed.") from None
    except ParseError as error:
        if str(error).startswith(("Maximum number of AST nodes", "Maximum recursion depth")):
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
    """Blanks take their place, so that nothing moves."""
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


def edited(sql: str, edits: Iterable[Edit]) -> str:
    """Insertions at one place keep their order."""
    parts, done = [], 0
    for edit in sorted(edits, key=lambda it: (it.start, it.end)):
        parts += [sql[done : edit.start], edit.text]
        done = edit.end
    return "".join([*parts, sql[done:]])


def replacing(first: exp.Expr, last: exp.Expr, text: str) -> Edit:
    """Of the names from one to the other."""
    return Edit(first.meta["start"], last.meta["end"] + 1, text)


def operands(node: exp.Expr, kind: type[exp.Expr]) -> list[exp.Expr]:
    """Of a chain of ANDs or ORs, however long and however bracketed."""
    found, waiting = [], [node]
    while waiting:
        if isinstance(node := waiting.pop(), exp.Paren):
            waiting.append(node.this)
        elif isinstance(node, kind):
            waiting += [node.expression, node.this]
        else:
            found.append(node)
    return found


def has_only(node: exp.Expr, *names: str) -> bool:
    """Whether it has no other clause or option, such as one that a later sqlglot adds."""
    return all(name in names or not value for name, value in node.args.items())


def spelled_out(sql: str) -> str:
    """With `SELECT * FROM t` for `TABLE t`, which can have no alias."""
    if "table" not in sql.lower():
        return sql
    parts, previous = [], ""
    for token, blank in SYNTAX.tokens(sql):
        parts.append("select * from " if token.lower() == "table" and previous in _BEFORE_A_QUERY else token)
        previous = previous if blank else token.lower()
    return "".join(parts)
