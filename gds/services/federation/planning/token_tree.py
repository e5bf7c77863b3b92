"""A query's tokens, nested by brackets and split at keywords. sqlglot's tree does not tell where its parts end."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from gds.errors import SqlError
from gds.resources.duckdb.sql import SYNTAX

# DuckDB's parser turns these into something else, so its catalogue does not list them.
_REWRITTEN = ("date", "ifnull", "unlist")
SET_OPERATORS = ("union", "intersect", "except")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "case": "end"}
_DEEPEST = 100
_NAME = re.compile(r'[^\W\d][\w$]*|".*"', re.DOTALL)
_NUMBER_AND_WORD = re.compile(r"(\d[\d_]*(?:e\d+)?)([a-z]{2,})", re.IGNORECASE)
_CLAUSES = ("select", "from", "where", "having", "window", "qualify", "limit", "offset", "fetch")
_CLAUSES_OF_TWO_WORDS = (("group", "by"), ("order", "by"), ("using", "sample"))


@dataclass(frozen=True)
class BuiltinNames:
    """The names that mean something in a query before any web service is imported."""

    keywords: frozenset[str]
    # Keywords, types and functions.
    taken: frozenset[str]
    # Functions that may give another result each time.
    volatile: frozenset[str]


@cache
def builtin_names() -> BuiltinNames:
    import duckdb
    from sqlglot.dialects import DuckDB

    with duckdb.connect(config={"threads": 1, "autoload_known_extensions": False}) as connection:
        functions = connection.execute("select function_name, stability from duckdb_functions()").fetchall()
        types = connection.execute("select type_name from duckdb_types()").fetchall()
        keywords = frozenset(word for (word,) in connection.execute("from duckdb_keywords() select #1").fetchall())
    # The planner would read a call of one of sqlglot's functions as that.
    parsed = [*DuckDB.parser_class.FUNCTIONS, *DuckDB.parser_class.FUNCTION_PARSERS]
    names = [*(name for name, *_ in functions + types), *keywords, *parsed, *_REWRITTEN]
    volatile = frozenset(name for name, stability in functions if stability == "VOLATILE")
    return BuiltinNames(keywords, frozenset(name.lower() for name in names), volatile)


@dataclass(eq=False)
class Node:
    """A token. One that opens a bracket or a CASE holds all the tokens up to its end."""

    text: str
    # In lower case, unless it stands where even a keyword is only a name.
    word: str = ""
    # The blanks and comments before it.
    gap: str = " "
    inside: list["Node"] = field(default_factory=list)
    closer: str = ""

    def __str__(self) -> str:
        return self.gap + self.text + text_of(self.inside) + self.closer

    @property
    def is_name(self) -> bool:
        return bool(_NAME.fullmatch(self.text)) and self.word not in builtin_names().keywords

    @property
    def is_query(self) -> bool:
        first = self.inside[0].word if self.inside else ""
        return first in ("from", "with", "values") or any(node.word == "select" for node in self.inside)


def token_tree(sql: str) -> list[Node]:
    opened, gap = [root := Node("")], ""
    for token, is_blank in _tokens(sql):
        if is_blank:
            gap += token
            continue
        # A doubled quote ends one token and starts the next.
        if token[0] == '"' and not gap and opened[-1].inside and opened[-1].inside[-1].text[0] == '"':
            opened[-1].inside[-1].text += token
            continue
        word = "" if _names_follow(opened[-1].inside) and token[0].isalpha() else token.lower()
        if word == _CLOSERS.get(opened[-1].word):
            opened.pop().closer = gap + token
        else:
            opened[-1].inside.append(node := Node(token, word, gap))
            opened += [node] * (word in _CLOSERS)
        if len(opened) > _DEEPEST:
            raise SqlError("The SQL is nested too deeply.")
        gap = ""
    return root.inside


def _tokens(sql: str) -> Iterator[tuple[str, bool]]:
    for token, is_blank in SYNTAX.tokens(sql):
        # DuckDB reads `1or` as two tokens.
        glued = _NUMBER_AND_WORD.fullmatch(token)
        yield from ((part, is_blank) for part in (glued.groups() if glued else [token]))


def _names_follow(nodes: Sequence[Node]) -> bool:
    last = [node.word for node in nodes[-2:]]
    return last[-1:] == ["as"] or (last[-1:] == ["."] and not last[0][:1].isdigit())


def text_of(nodes: Sequence[Node]) -> str:
    return "".join(map(str, nodes))


def walk(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from walk(node.inside)


def function_calls(nodes: Sequence[Node], *, in_subqueries: bool = True) -> Iterator[tuple[str, Node]]:
    """The name, in lower case, and the argument brackets of each call."""
    for index, node in enumerate(nodes):
        if node.word == "(" and index and nodes[index - 1].is_name and not _lists_columns(nodes, index):
            yield nodes[index - 1].text.strip('"').lower(), node
        if in_subqueries or not node.is_query:
            yield from function_calls(node.inside, in_subqueries=in_subqueries)


def _lists_columns(nodes: Sequence[Node], index: int) -> bool:
    """As in `with t(a) as (...)`, `as t(a)`, `(...) t(a)` and `frog t(a)`, but not `distinct on (b) f(a)`."""
    after = [node.text.lower() for node in nodes[index + 1 : index + 3]]
    if after in (["as", "("], ["as", "materialized"], ["as", "not"]):
        return True
    if index < 2:
        return False
    before = nodes[index - 2]
    return before.word == "as" or before.is_name or (before.word == "(" and nodes[index - 3].word != "on")


def split(nodes: Sequence[Node], at: Collection[str]) -> list[list[Node]]:
    """Each piece but the first starts with one of those words."""
    pieces: list[list[Node]] = [[]]
    for node in nodes:
        pieces += [[]] * (node.word in at)
        pieces[-1].append(node)
    return pieces


def clauses(select: Sequence[Node]) -> list[list[Node]]:
    """Each piece but the first starts with the keyword of a clause."""
    pieces: list[list[Node]] = [[]]
    words = tuple(node.word for node in select)
    for index, node in enumerate(select):
        compares = words[max(index - 2, 0) : index] in (("is", "distinct"), ("not", "distinct"))
        if (node.word in _CLAUSES and not compares) or words[index : index + 2] in _CLAUSES_OF_TWO_WORDS:
            pieces.append([])
        pieces[-1].append(node)
    return pieces


def select_item_spans(sql: str) -> list[tuple[int, int]]:
    """Where each entry of the first select list outside brackets starts and ends."""
    at, spans = 0, []
    for clause in clauses(split(token_tree(sql), SET_OPERATORS)[0]):
        if clause and clause[0].word == "select":
            for item in split(clause, [","]):
                words = [node.word for node in item]
                skipped = 4 if words[1:3] == ["distinct", "on"] else 2 if words[1:2] in (["distinct"], ["all"]) else 1
                end = at + len(text_of(item))
                spans += [(at + len(text_of(item[:skipped]) + first.gap), end) for first in item[skipped : skipped + 1]]
                at = end
            break
        at += len(text_of(clause))
    return spans


def conjuncts(condition: Sequence[Node]) -> list[list[Node]]:
    if len(condition) == 1 and condition[0].word == "(" and not condition[0].is_query:
        return conjuncts(condition[0].inside)
    pieces: list[list[Node]] = [[]]
    in_between = 0
    for node in condition:
        if node.word == "or":
            return [list(condition)]
        if node.word == "and" and not in_between:
            pieces.append([])
        else:
            in_between += (node.word == "between") - (node.word == "and")
            pieces[-1].append(node)
    return pieces if len(pieces) == 1 else [conjunct for piece in pieces for conjunct in conjuncts(piece)]
