"""Finds the `?` marks of a caller's SQL. It gives good messages, but is no boundary: the database is."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from gds.errors import BadDocument, LimitExceeded, SqlError
from gds.resources.sql.names import quote_name

# Each becomes an object, so the text takes many times its size.
_MAX_TOKENS = 4_000_000
_QUERY_STARTS = ("select", "with", "values", "table", "(")
_CHANGE_STARTS = ("insert", "update", "delete", "merge", "replace", "with")
# Not roles, functions or settings: any login may change its own password, and so lock the site out.
_DEFINITION = re.compile(
    r"truncate |comment on |(?:create|alter|drop) (?:or replace )?(?:unique |materialized |unlogged )?"
    r"(?:table|view|index|sequence|schema|type) "
)
# With N for a name and V for VALUES.
_PLAIN_INSERT = re.compile(r"(?P<schema>N\.)?N(?:\(N(?:,N)*\))?V(?:\?|\(\?(?:,\?)*\))")
_COMMENT_MARKS = re.compile(r"/\*|\*/")
_TO_BRACKET = re.compile(r"\s*\)")
ONLY_QUERIES = "Send one SELECT, WITH or VALUES statement that only reads."
ONLY_UPDATES = (
    "Send one INSERT, UPDATE, DELETE or MERGE, or create, alter or drop one table, view or index. "
    "The request commits it."
)
_ONLY_CALLS = "Write the procedure's name and its arguments, such as top_up(?, 5)."


class Purpose(Enum):
    """What a statement is sent as. Each value is the hint for SQL that is something else."""

    QUERY = ONLY_QUERIES
    UPDATE = ONLY_UPDATES
    CALL = _ONLY_CALLS


@dataclass(frozen=True)
class TableName:
    """A table's name, with its schema if one was given."""

    schema: str | None
    name: str

    def quoted(self, mark: str = '"') -> str:
        return quote_name(self.schema, self.name, mark=mark)


@dataclass(frozen=True)
class PlainInsert:
    """`INSERT INTO table (columns) VALUES` and nothing but parameters, which a load can stand in for."""

    table: TableName
    columns: tuple[str, ...] | None


@dataclass(frozen=True)
class Statement:
    """One statement, without its closing semicolon, cut at its parameters. That of a call is `name(arguments)`."""

    parts: tuple[str, ...]
    # Its tokens, other than blanks and comments.
    words: tuple[str, ...] = ()
    # Whether it defines a table or the like, and whether the database commits that by itself.
    defines: bool = False
    stands_alone: bool = False
    plain_insert: PlainInsert | None = None

    @property
    def parameter_count(self) -> int:
        return len(self.parts) - 1

    @property
    def text(self) -> str:
        return "?".join(self.parts)

    def filled(self, values: Iterable[str]) -> str:
        return "".join(value + part for value, part in zip(["", *values], self.parts, strict=True))

    def with_lists(self, sizes: Mapping[int, int]) -> "Statement":
        """Checks that the `?` of each index is that of `IN (?)`, and takes out those whose lists are empty."""
        if not sizes:
            return self
        parts, words = list(self.parts), list(self.words)
        marks = [index for index, word in enumerate(words) if word == "?"]
        for index, size in sorted(sizes.items(), reverse=True):
            mark = marks[index]
            before = [word.lower() for word in words[max(mark - 2, 0) : mark]]
            closing = _TO_BRACKET.match(parts[index + 1])
            if before != ["in", "("] or not closing:
                raise BadDocument(f"Parameter {index + 1} is a list, so its place must be IN (?).")
            if not size:
                # Only SQLite has `IN ()`. This is false for every value, and true after NOT, also for NULL.
                test = "is not false" if words[mark - 3].lower() == "not" else "is true"
                rest = parts.pop(index + 1)[closing.end() :]
                parts[index] += f"null) {test} {rest}"
                words[mark : mark + 2] = ["null", ")", *test.split()]
        return replace(self, parts=tuple(parts), words=tuple(words))

    def widened(self, widths: Sequence[int | None]) -> "Statement":
        """Each `?` that has a width stands for a whole row, and becomes that many, in brackets."""
        if not any(widths):
            return self
        parts = [self.parts[0]]
        marks = [index for index, word in enumerate(self.words) if word == "?"]
        for width, mark, rest in zip(widths, marks, self.parts[1:], strict=True):
            before, after = self.words[mark - 1].lower(), self.words[mark + 1 : mark + 2]
            if width and (before, after) != ("(", (")",)) and (width > 1 or before == "values"):
                parts[-1], rest = f"{parts[-1]}(", f"){rest}"
            parts += [*[", "] * ((width or 1) - 1), rest]
        return replace(self, parts=tuple(parts))


class SqlSyntax:
    """A tokenizer for one dialect. It is given the patterns of that dialect's literals and quoted names."""

    def __init__(self, *tokens: str, nested_comments: bool, line_ends: str, folds_names: bool = False) -> None:
        self._folds_names = folds_names
        self._nested_comments = nested_comments
        self._token = re.compile(
            rf"(?P<blank>\s+|--[^{line_ends}]*)|{'|'.join(tokens)}|[\w$\x80-\U0010ffff]+|\?\??|/\*|.",
            re.DOTALL | re.ASCII,
        )

    def parse(self, sql: str, purpose: Purpose) -> Statement:
        if "\0" in sql:
            raise SqlError("The SQL holds a NUL character.")
        parts: list[list[str]] = [[]]
        words: list[str] = []
        ended = False
        for token, blank in _as_a_call(self.tokens(sql)) if purpose is Purpose.CALL else self.tokens(sql):
            if token == ";" or (ended and blank):
                ended = True
            elif ended:
                raise SqlError(f"The SQL holds a second statement, at '{token[:40]}'.", hint=purpose.value)
            elif token == "?":
                parts.append([])
            else:
                parts[-1].append("?" if token == "??" else token)
            if not (blank or ended):
                words.append(token)
        if not words:
            raise SqlError("The SQL is empty.", hint=purpose.value)
        defines = bool(_DEFINITION.match(" ".join([*words[:6], ""]).lower()))
        if purpose is Purpose.QUERY and words[0].lower() not in _QUERY_STARTS:
            raise SqlError(f"The SQL starts with {words[0][:40]!r}, so it is not a query.", hint=ONLY_QUERIES)
        if purpose is Purpose.UPDATE and words[0].lower() not in _CHANGE_STARTS and not defines:
            raise SqlError(f"The SQL starts with {' '.join(words[:2])[:40]!r}, which is no update.", hint=ONLY_UPDATES)
        return Statement(tuple(map("".join, parts)), tuple(words), defines, plain_insert=self._plain_insert(words))

    def _plain_insert(self, words: list[str]) -> PlainInsert | None:
        if [word.lower() for word in words[:2]] != ["insert", "into"]:
            return None
        names: list[str] = []
        shape = []
        for word, previous in zip(words[2:], words[1:], strict=False):
            if word[0] in '"`[' and word[-1] in '"`]':
                # A doubled quote ends one token and starts the next.
                if previous[-1] == word[0] and names:
                    names[-1] += word[:-1]
                    continue
                names.append(word[1:-1])
            elif word.lower() == "values" or not word.replace("$", "_").isidentifier():
                shape.append("V" if word.lower() == "values" else word if len(word) == 1 else "!")
                continue
            else:
                names.append(word.encode().lower().decode() if self._folds_names else word)
            shape.append("N")
        if not (found := _PLAIN_INSERT.fullmatch("".join(shape))):
            return None
        schema = names.pop(0) if found["schema"] else None
        return PlainInsert(TableName(schema, names[0]), tuple(names[1:]) or None)

    def tokens(self, sql: str) -> Iterator[tuple[str, bool]]:
        """Each token, and whether it is only a blank or a comment."""
        position = count = 0
        while token := self._token.match(sql, position):
            if (count := count + 1) > _MAX_TOKENS:
                raise LimitExceeded(
                    f"The SQL has more than {_MAX_TOKENS} words, signs and blanks.",
                    hint="Send the values as a load, or as rows of parameters.",
                )
            is_comment = token[0] == "/*"
            position = self._end_of_comment(sql, token.end()) if is_comment else token.end()
            yield sql[token.start() : position], is_comment or token["blank"] is not None

    def _end_of_comment(self, sql: str, position: int) -> int:
        if not self._nested_comments:
            if (end := sql.find("*/", position)) >= 0:
                return end + 2
        else:
            depth = 1
            for mark in _COMMENT_MARKS.finditer(sql, position):
                depth += 1 if mark[0] == "/*" else -1
                if depth == 0:
                    return mark.end()
        raise SqlError("The SQL has a comment that is never closed.")


def _as_a_call(tokens: Iterable[tuple[str, bool]]) -> Iterator[tuple[str, bool]]:
    """`name(arguments)`, from that, a bare name, SQL's CALL or JDBC's `{call ...}`."""
    spaced = [(" " if blank else token, blank) for token, blank in tokens]
    at = [index for index, (_, blank) in enumerate(spaced) if not blank]
    while at and spaced[at[-1]][0] == ";":
        at.pop()
    if at and (spaced[at[0]][0], spaced[at[-1]][0]) == ("{", "}"):
        at = at[1:-1]
    if at and spaced[at[0]][0].lower() == "call":
        at = at[1:]
    words = [spaced[index][0] for index in at]
    name = words[: words.index("(")] if "(" in words else words
    if len(name) not in (1, 3) or name[1:2] not in ([], ["."]) or "?" in name or words[-1] not in (")", name[-1]):
        raise SqlError("The SQL is not a call of a procedure.", hint=_ONLY_CALLS)
    yield from spaced[at[0] : at[-1] + 1]
    if name == words:
        yield from [("(", False), (")", False)]
