"""Seeded random queries over tables of awkward values. Each has one right answer."""

import random
import re
from dataclasses import dataclass
from decimal import Decimal

from tests.federation.random_tables import AWKWARD, VALUES

TABLES = ("pg.t", "maria.t", "lite.t")
_CONSTANTS = {
    "number": [*VALUES["n"], *VALUES["x"], "0.1", "1.5", "0.3", "25e-1", "'2'", "3 - 1"],
    "text": VALUES["s"],
    "date": [*VALUES["d"], "date '2020-01-31' + interval 1 month", "date '2020-03-01' - 1", "'2020-02-29 10:00:00'"],
}
_SORTS = {"number": ["n", "m", "m", "x", "r"], "text": ["s"], "date": ["d"]}
_SIGNS = ["=", "=", "<>", "<", "<=", ">", ">="]
_JOINS = ["join", "join", "left join", "left join", "right join", "full join", "semi join", "anti join"]
_AWKWARD_SORTS = {
    "number": ["id", "n", "m", "m", "x", "x", "r", "f", "k", "w"],
    "exact": ["id", "n", "m", "x", "k", "big"],
    "text": ["s", "s", "v", "v", "c"],
    "date": ["d", "d", "ts"],
    "other": ["e", "b", "big"],
}
_AWKWARD_CONSTANTS = {
    "number": [*_CONSTANTS["number"], "7", "2147483647", "0.5", "2.499", "0.1::float", "'nan'::double", "null"],
    "exact": [*AWKWARD["big"], "9007199254740992", "9223372036854775808", "2", "0.105", "2147483648"],
    "text": [*AWKWARD["s"], *AWKWARD["v"][:-2], "'zz'"],
    "date": [*_CONSTANTS["date"], *AWKWARD["ts"], *(f"timestamp {it}" for it in AWKWARD["ts"]), "date '2020-02-29'"],
}
_PATTERNS = ["a%", "A%", "a", "a ", "_", "__", "%", "", "%b", "a\\%", "a\\b", "%\\", "a\\_b", "a_b", "é%", "e%", "%s%"]
_PATTERNS += ["a*", "[a]", "a?", "%''%", "a_", "z%a", "\U0001f600%"]
_ESCAPED = ["'a!%' escape '!'", "'a\\_b' escape '\\'", "'a\\\\%' escape '\\'", "'a\\b' escape '!'", "'aa%' escape 'a'"]
_PARTS = ["year", "year", "month", "day", "quarter", "hour", "minute", "second", "dow", "doy", "week"]
# Marks a constant that is to become a parameter.
_PARAMETER = re.compile("«(.*?)»", re.DOTALL)


@dataclass(frozen=True)
class Query:
    sql: str
    parameters: tuple = ()
    is_ordered: bool = False
    # If any rows will do for its LIMIT, the query without that.
    unlimited: str | None = None


def query(seed, dated=TABLES, tables=TABLES):
    """Joins and subqueries of every form over tables `t`. Only those in `dated` are taken to have dates."""
    return _Writer(random.Random(seed), dated, tables).query()


def pushable_query(seed, tables):
    """Aggregates, sorts and limits of the kind that a source can be sent. `tables` maps each to its columns."""
    return _PushableWriter(random.Random(seed), tables).query()


class _Writer:
    def __init__(self, chance, dated, names):
        self.chance, self.pick, self.dated, self.names = chance, chance.choice, dated, names
        self.ctes, self.aliases, self.undated = [], 0, set()

    def query(self):
        tables, visible = self.tables(2, [])
        where = self.where(visible, [], 2)
        listed = [self.column(visible, self.pick(["number", "text"])) for _ in range(2)]
        body = self.pick(
            [
                f"select {', '.join(f'{it}.id' for it in visible)}, {listed[0]} from {tables}{where}",
                f"select {listed[0]}, {listed[1]} as label from {tables}{where} order by {self.pick(['1', 'label'])}",
                f"select {self.pick(['*', f'{visible[0]}.*', '* exclude (id)'])} from {tables}{where}",
                f"select {listed[0]}, count(*) from {tables}{where} group by {self.pick(['1', 'all'])}",
                f"select distinct {listed[0]} from {tables}{where}",
                f"select count(*) from {tables}{where}",
            ]
        )
        return f"with {', '.join(self.ctes)} {body}" if self.ctes else body

    def tables(self, depth, outer):
        sql, first = self.table(depth, outer)
        visible, group = [first], [first]
        for _ in range(self.pick([0, 1, 1, 2] if depth == 2 else [0, 0, 1])):
            table, alias = self.table(depth, outer)
            form, join = self.chance.random(), self.pick(_JOINS[:2] if outer else _JOINS)
            if form < 0.15:
                sql, group = f"{sql}, {table}", []
            elif form < 0.3 and len(visible) == 1:
                sql += f" {join} {table} using ({self.pick(['m', 's', 'm, s'])})"
            elif form < 0.4 and not outer and alias not in self.undated:
                join, test = f"asof {self.pick(['', 'left'])} join", f"{group[0]}.m = {alias}.m"
                sql += f" {join} {table} on {test} and {group[0]}.id >= {alias}.id"
            else:
                on = [self.equality(group, [alias]), self.condition([*group, alias], [], 0)]
                sql += f" {join} {table} on {' and '.join(on[: self.pick([1, 2, 2])])}"
            if form < 0.15 or join not in ("semi join", "anti join"):
                visible, group = [*visible, alias], [*group, alias]
        return sql, visible

    def table(self, depth, outer):
        self.aliases += 1
        alias, table, form = f"t{self.aliases}", self.pick(self.names), self.chance.random()
        if table not in self.dated:
            self.undated.add(alias)
        if not depth or form < 0.65:
            return f"{table} {alias}", alias
        if form < 0.7 and self.ctes:
            self.undated.add(alias)
            return f"{self.pick(self.ctes).split()[0]} {alias}", alias
        rows, other = f"from {table} {alias}{self.where([alias], [], depth - 1)}", self.pick(self.names)
        inner = self.pick(
            [
                f"select * {rows}",
                f"select distinct * {rows}",
                f"select id, m as n, n as m, x, r, s, d {rows}",
                f"select * {rows} order by id limit 5",
                f"select * {rows} qualify row_number() over (partition by m order by id) = 1",
                f"select distinct on (m) * {rows} order by m, id",
                f"select id, count(*) over () as n, m, x, r, s, d {rows}",
                f"select min(id) id, max(n) n, m, min(x) x, min(r) r, s, min(d) d {rows} group by m, s",
                f"select count(*) id, max(n) n, m, min(x) x, min(r) r, s, min(d) d {rows} group by rollup (m, s)",
                f"select * {rows} except select * from {table} where m = 1",
                f"select o.id, o.n, i.m, o.x, i.r, i.s, o.d from {table} o left join {other} i on o.id = i.n",
            ]
        )
        if "rollup" in inner:
            # Its ids repeat, so ASOF could take either row.
            self.undated.add(alias)
        if form < 0.85:
            self.ctes.append(f"c{alias} as ({inner})")
            return f"c{alias} {alias}", alias
        return f"({inner}) {alias}", alias

    def where(self, visible, outer, depth):
        parts = [self.condition(visible, outer, depth) for _ in range(self.pick([0, 1, 1, 1, 2]))]
        if outer and self.chance.random() < 0.7:
            parts.append(self.equality(visible, outer))
        return f" where {' and '.join(parts)}" if parts else ""

    def column(self, visible, sort):
        return f"{self.pick(visible)}.{self.pick(_SORTS[sort])}"

    def equality(self, first, second):
        sort = self.pick(["number", "number", "text"])
        return f"{self.column(first, sort)} = {self.column(second, sort)}"

    def condition(self, visible, outer, depth):
        form, sort = self.chance.random(), self.pick(["number", "number", "text", "text", "date"])
        if sort == "date" and self.undated & {*visible, *outer}:
            sort = "text"
        column, negation = self.column(visible + outer[:1], sort), self.pick(["", "", "not "])
        first, second = (self.pick(_CONSTANTS[sort]) for _ in range(2))
        if form < 0.2:
            left, right = (self.condition(visible, outer, 0) for _ in range(2))
            return f"{negation}({left} {self.pick(['or', 'or', 'and'])} {right})"
        if form < 0.45 and depth:
            tables, inner = self.tables(depth - 1, visible)
            rows = f"from {tables}{self.where(inner, self.pick([visible, visible, []]), depth - 1)}"
            sort = "text" if sort == "date" else sort
            tested, given = self.column(visible, sort), self.column(inner, sort)
            return self.pick(
                [
                    f"{negation}exists (select {self.pick(['*', '1', 'count(*)'])} {rows})",
                    f"{tested} {negation}in (select {given} {rows})",
                    f"{tested} {negation}in (select {given} {rows} order by 1 limit 2)",
                    f"({tested} in (select {given} {rows})) is null",
                    f"{tested} >= (select min({given}) {rows})",
                    f"(select count(*) {rows}) = 0",
                ]
            )
        return self.pick(
            [
                f"{column} {self.pick(_SIGNS)} {first}",
                f"{column} {self.pick(_SIGNS)} {first}",
                f"{negation}{first} {self.pick(_SIGNS)} {column}",
                f"{column} {negation}in ({first}, {self.pick([second, second, 'null'])})",
                f"{column} {negation}between {first} and {second}",
                f"{column} is {self.pick(['', 'not '])}null",
                f"coalesce({self.column(visible, 'number')}, 0) < 2",
                self.equality(visible, visible),
            ]
        )


class _PushableWriter(_Writer):
    def __init__(self, chance, tables):
        super().__init__(chance, tables, list(tables))
        # By table, and by alias.
        self.columns = dict(tables)

    def query(self):
        tables, visible = self.tables(2, [])
        rows, form = f"from {tables}{self.where(visible, [], 1)}", self.chance.random()
        keys = list(dict.fromkeys(self.value(visible) for _ in range(self.pick([1, 1, 2, 3]))))
        totals = [self.aggregate(visible) for _ in range(self.pick([1, 1, 2, 3]))]
        word, hidden = "select", []
        if form < 0.3:
            listed, hidden = keys, [self.value(visible) for _ in range(self.pick([0, 1]))]
        elif form < 0.4:
            word, listed = "select distinct", keys
        elif form < 0.6:
            listed = totals
        else:
            keys = keys[:2]
            listed, hidden = [*keys[self.pick([0, 0, 0, 1]) :], *totals], self.pick([[], [], ["count(*)"], keys])
            rows += f" group by {self.pick([', '.join(keys)] * 8 + ['all' * (not hidden) or ', '.join(keys)])}"
        if form >= 0.5 and self.chance.random() < 0.25:
            total = f"{self.pick(['count', 'sum', 'max', 'avg'])}({self.column(visible, 'number')})"
            rows += f" having {total} {self.pick(_SIGNS)} {self.pick(['1', '2', '2.5'])}"
        # An alias may hide a column of the same name.
        names = [self.pick([None, None, f"c{at}", "mnsx"[at % 4] if at < 4 else None]) for at in range(len(listed))]
        selected = ", ".join(f"{it} as {name}" if name else it for it, name in zip(listed, names, strict=True))
        sorts = [self.pick([str(at + 1), name or it]) for at, (it, name) in enumerate(zip(listed, names, strict=True))]
        self.chance.shuffle(sorts)
        order = f" order by {', '.join(map(self.direction, [*hidden, *sorts]))}" * (self.chance.random() < 0.6)
        limit = self.pick(["", "", f" limit {self.pick([0, 1, 3, 3, 5, '«4»'])}{self.pick(['', '', ' offset 2'])}"])
        limit = self.pick([limit, limit, " limit 4", " offset 3"]) if order else limit
        ctes = f"with {', '.join(self.ctes)} " if self.ctes else ""
        whole = f"{ctes}{word} {selected} {rows}{order}"
        parameters = tuple(map(_python_value, _PARAMETER.findall(whole + limit)))
        unlimited = _PARAMETER.sub("?", whole) if limit and not order else None
        return Query(_PARAMETER.sub("?", whole + limit), parameters, bool(order), unlimited)

    def direction(self, key):
        return key + self.pick(["", "", " desc"]) + self.pick(["", "", "", " nulls first", " nulls last"])

    def tables(self, depth, outer):
        sql, first = self.table(depth, outer)
        visible = [first]
        for _ in range(self.pick([0, 0, 0, 0, 1, 1, 1, 2]) if depth == 2 else 0):
            table, alias = self.table(depth, outer)
            join = self.pick(["join", "join", "join", *_JOINS])
            on = [self.equality(visible, [alias]), self.condition([*visible, alias], [], 0)]
            sql += f" {join} {table} on {' and '.join(on[: self.pick([1, 1, 2])])}"
            visible += [alias] * (join not in ("semi join", "anti join"))
        return sql, visible

    def table(self, depth, outer):
        self.aliases += 1
        alias, table = f"t{self.aliases}", self.pick(self.names)
        self.columns[alias] = self.columns[table]
        if depth < 2 or self.chance.random() < 0.8:
            return f"{table} {alias}", alias
        rows = f"from {table} {alias}{self.where([alias], [], 0)}"
        top = f"order by {self.direction(self.value([alias]))}, id limit 6{self.pick(['', ' offset 1'])}"
        self.columns[alias] = ("id", *VALUES)
        inner = self.pick(
            [
                f"select id, n, m, x, r, s, d {rows} {top}",
                f"select id, m as n, 1 as m, x * 2 as x, r, coalesce(s, 'a') as s, d {rows}",
                f"select distinct m as id, m as n, m, x, r, s, d {rows}",
                f"select count(*) id, sum(n) n, m, min(x) x, max(r) r, min(s) s, max(d) d {rows} group by m",
                f"select count(n) id, max(n) n, min(m) m, sum(x) x, avg(m) r, s, min(d) d {rows} group by s",
                f"select count(*) id, max(n) n, min(m) m, sum(x) x, min(r) r, max(s) s, min(d) d {rows}",
            ]
        )
        if self.chance.random() < 0.3:
            self.ctes.append(f"c{alias} as ({inner})")
            return f"c{alias} {alias}", alias
        return f"({inner}) {alias}", alias

    def where(self, visible, outer, depth):
        parts = [self.condition(visible, outer, depth) for _ in range(self.pick([0, 0, 1, 1, 1, 2]))]
        if outer:
            parts.append(self.equality(visible, outer))
        return f" where {' and '.join(parts)}" if parts else ""

    def column(self, visible, sort):
        alias = self.pick(visible)
        return f"{alias}.{self.pick([it for it in _AWKWARD_SORTS[sort] if it in self.columns[alias]] or ['m'])}"

    def equality(self, first, second):
        sort = self.pick(["number", "number", "exact", "text", "text", "date"])
        return f"{self.column(first, sort)} = {self.column(second, sort)}"

    def constant(self, sort):
        constant = self.pick(_AWKWARD_CONSTANTS[sort])
        is_literal = re.fullmatch(r"'[^']*'|-?[\d.]+", constant)
        return f"«{constant}»" if is_literal and self.chance.random() < 0.2 else constant

    def value(self, visible, sort=None):
        sort = sort or self.pick(["number", "number", "text", "text", "date", "other"])
        column = self.column(visible, sort)
        if sort == "other" or self.chance.random() < 0.7:
            return column
        other, day = self.column(visible, sort), self.column(visible, "date")
        test = _PARAMETER.sub(r"\1", self.condition(visible, [], 0, is_plain=True))
        forms = [f"case when {test} then {column} else {other} end", f"case when {test} then {column} end"]
        forms += [f"coalesce({column}, {other})", f"nullif({column}, {other})"]
        if sort == "text":
            forms += [f"substring({column}, {self.pick(['1, 1', '2, 2', '0, 2', '-1, 1'])})", f"upper({column})"]
            forms += [f"{column} || {other}", f"coalesce({column}, 'A')", f"case when {test} then 'a' else 'A' end"]
        elif sort == "date":
            forms += [f"date_trunc('month', {column})", f"cast({column} as date)"]
        else:
            operand = self.pick([other, other, "2", "0.5", "-1", f"(1 - {other})"])
            forms += [f"{column} {sign} {operand}" for sign in "++--**"]
            forms += [f"extract({self.pick(_PARTS)} from {day})", f"{self.pick(_PARTS[:7])}({day})"] * 2
            forms += [f"-{column}", f"abs({column})", f"{column} / 3", f"case when {test} then 1 else 0 end"]
            forms += [f"length({self.column(visible, 'text')})", f"{self.column(visible, 'exact')} % 2"]
        return self.pick(forms)

    def aggregate(self, visible):
        number, value = self.value(visible, self.pick(["number", "number", "exact"])), self.value(visible)
        forms = ["count(*)", f"count({value})", f"count(distinct {value})", f"min({value})", f"max({value})"]
        forms += [f"sum({number})", f"avg({number})"]
        if self.chance.random() < 0.85:
            return self.pick(forms)
        test = self.condition(visible, [], 0, is_plain=True)
        rarer = [f"{self.pick(forms)} filter (where {test})", f"sum(distinct {number})", f"avg(distinct {number})"]
        return _PARAMETER.sub(r"\1", self.pick([*rarer, f"sum({number}) / count(*)", f"coalesce(sum({number}), 0)"]))

    def condition(self, visible, outer, depth, *, is_plain=False):
        form, sort = self.chance.random(), self.pick(["number", "number", "exact", "text", "text", "date"])
        negation, sign = self.pick(["", "", "not "]), self.pick(_SIGNS)
        if form < 0.15 and not is_plain:
            left, right = (self.condition(visible, outer, 0) for _ in range(2))
            return f"{negation}({left} {self.pick(['or', 'or', 'and'])} {right})"
        tested = self.column(visible, sort) if is_plain else self.value(visible, sort)
        if form < 0.3 and depth:
            table, inner = self.table(0, visible)
            rows = f"from {table}{self.where([inner], self.pick([visible, []]), 0)}"
            given, total = self.column([inner], sort), self.pick(["min", "max", "avg" if sort == "number" else "min"])
            return self.pick(
                [
                    f"{negation}exists (select * {rows})",
                    f"{tested} {negation}in (select {given} {rows})",
                    f"{tested} {negation}in (select {given} {rows} group by {given} having count(*) > 2)",
                    f"{tested} {sign} (select {total}({given}) {rows})",
                    f"(select count(*) {rows}) {sign} {self.pick([0, 2])}",
                ]
            )
        if sort == "text" and form > 0.6:
            pattern = f"'{self.pick(_PATTERNS)}'"
            pattern = self.pick([pattern, pattern, pattern, f"«{pattern}»", self.pick(_ESCAPED)])
            return f"{tested} {negation}{self.pick(['like'] * 7 + ['ilike'])} {pattern}"
        first, second = self.constant(sort), self.constant(sort)
        return self.pick(
            [
                *[f"{tested} {sign} {first}"] * 3,
                f"{negation}{first} {sign} {tested}",
                f"{tested} {sign} {self.column(visible, sort)}",
                f"{tested} {negation}in ({first}, {self.pick([second, second, 'null'])})",
                f"{tested} {negation}between {first} and {second}",
                f"{tested} is {negation}null",
                self.pick([f"{tested} is {negation}distinct from {first}", f"{self.pick(visible)}.id < 0"]),
            ]
        )


def _python_value(literal):
    if literal.startswith("'"):
        return literal[1:-1].replace("''", "'")
    return Decimal(literal) if "." in literal else int(literal)
