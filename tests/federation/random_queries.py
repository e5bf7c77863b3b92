"""Seeded random queries over three tables of awkward values. Each has one right answer, as a bag of rows."""

import random

TABLES = ("pg.t", "maria.t", "lite.t")
VALUES = {
    "n": ["0", "1", "2", "3", "-1", "4000000000"],
    "m": ["1", "2", "3"],
    "x": ["0.10", "1.00", "2.50", "-1.00", "3.00"],
    "r": ["0.1", "1", "2.5", "0.30000000000000004"],
    "s": ["'a'", "'A'", "'a '", "''", "'é'", "'e'", "'1'"],
    "d": ["'2020-01-31'", "'2020-02-29'", "'1970-01-01'", "'9999-12-31'"],
}
_COLUMNS = "id integer, n bigint, m integer, x decimal(10, 2), r double precision, s varchar(9), d date"
_CONSTANTS = {
    "number": [*VALUES["n"], *VALUES["x"], "0.1", "1.5", "0.3", "25e-1", "'2'", "3 - 1"],
    "text": VALUES["s"],
    "date": [*VALUES["d"], "date '2020-01-31' + interval 1 month", "date '2020-03-01' - 1", "'2020-02-29 10:00:00'"],
}
_SORTS = {"number": ["n", "m", "m", "x", "r"], "text": ["s"], "date": ["d"]}
_SIGNS = ["=", "=", "<>", "<", "<=", ">", ">="]
_JOINS = ["join", "join", "left join", "left join", "right join", "full join", "semi join", "anti join"]


def script(table, name="t"):
    """Makes one of the tables, in any of the databases."""
    chance = random.Random(table)
    columns = [chance.sample(([*it, "null"] * 4)[:14], 14) for it in VALUES.values()]
    rows = (", ".join([str(id), *row]) for id, row in enumerate(zip(*columns, strict=True)))
    return f"create table {name} ({_COLUMNS}); insert into {name} values ({'), ('.join(rows)})"


def query(seed, dated=TABLES):
    """Only the tables in `dated` are taken to have dates."""
    return _Writer(random.Random(seed), dated).query()


class _Writer:
    def __init__(self, chance, dated):
        self.chance, self.pick, self.dated = chance, chance.choice, dated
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
        alias, table, form = f"t{self.aliases}", self.pick(TABLES), self.chance.random()
        if table not in self.dated:
            self.undated.add(alias)
        if not depth or form < 0.65:
            return f"{table} {alias}", alias
        if form < 0.7 and self.ctes:
            self.undated.add(alias)
            return f"{self.pick(self.ctes).split()[0]} {alias}", alias
        rows, other = f"from {table} {alias}{self.where([alias], [], depth - 1)}", self.pick(TABLES)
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
