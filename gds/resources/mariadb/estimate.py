"""Asks MariaDB or MySQL what a query would cost."""

import math
import re
from collections.abc import Sequence

import pyarrow as pa
import pymysql

from gds.resources.mariadb import rows as mariadb_rows
from gds.resources.mariadb.pool import code_of
from gds.resources.mariadb.protocol import MariaDbConnection
from gds.resources.mariadb.sql import bound, marks_for, prepared, prepared_query
from gds.resources.relational import HIDDEN_ROWS, Parameter
from gds.resources.sql.statement import Statement
from gds.rows import Column
from gds.soap.catalog import Estimate

# After either, the grammar has no place for ANALYZE. Each gives a table with the column `filtered`.
_EXPLAIN = {"MariaDB": "explain extended ", "MySQL": "explain format=traditional "}
_BEHIND_A_VIEW = 1345
# The plan counts the rows that are joined. These make the result another number.
_REGROUPS = re.compile(
    r"\b(?:group|distinct|distinctrow|having|union|intersect|except|limit|fetch|offset|rownum|values)\b"
    r"|\b(?:count|sum|avg|min|max|std\w*|var\w*|bit_(?:and|or|xor)|group_concat|json_\w+agg|st_collect) \("
)
_CLOSING_LIMIT = re.compile(r" limit (\d{1,20}|\?)$")
_NO_ROWS = ("Impossible WHERE", "no matching row in const table", "Zero limit")
_NO_BYTES = "Bytes are unknown: this database does not estimate them."


class _Steps(list[dict[str, str | None]]):
    def begin(self, columns: Sequence[Column]) -> None:
        pass

    def write(self, batch: pa.RecordBatch) -> None:
        self.extend(batch.to_pylist())


def estimate(connection: MariaDbConnection, statement: Statement, parameters: Sequence[Parameter]) -> Estimate:
    values = bound(parameters)
    connection.forget(prepared_query(connection, statement, values))
    steps = _Steps()
    try:
        ready = prepared(connection, statement, marks_for(values), _EXPLAIN[connection.product])
        for fields, rows in connection.execute(ready, values):
            mariadb_rows.copy(fields, rows, steps)
        connection.forget(ready)
    except pymysql.Error as error:
        if code_of(error) != _BEHIND_A_VIEW:
            raise
        return Estimate(note=f"{HIDDEN_ROWS.note} The login needs SHOW VIEW, and SELECT on the view's tables.")
    plan = "\n".join(" ".join(f"{key}={value}" for key, value in step.items() if value) for step in steps)
    if (count := _rows(steps, statement, values)) is None:
        note = "Rows are unknown: the plan counts the rows that are read, and the query groups, combines or skips them."
    else:
        note = "From the planner's statistics. A condition that no index or histogram covers is ignored or guessed at."
    return Estimate(count, None, plan, f"{note} {_NO_BYTES}")


def _rows(steps: _Steps, statement: Statement, values: Sequence[object]) -> int | None:
    text, most = " ".join(word.lower() for word in statement.words if word[0] not in "'\"`"), math.inf
    if limit := _CLOSING_LIMIT.search(text):
        given = str(values[-1]) if limit[1] == "?" else limit[1]
        text, most = (text[: limit.start()], int(given)) if given.isdecimal() else (text, most)
    outer = [step for step in steps if step["id"] == steps[0]["id"]]
    extras = " ".join(step["Extra"] or "" for step in outer)
    # A view can group too, and is then a derived table.
    if _REGROUPS.search(text) or any((step["table"] or "").startswith(("<derived", "<union")) for step in outer):
        return None
    if extras.startswith(_NO_ROWS):
        return 0
    if extras == "No tables used":
        return int(min(1, most))
    if not all(step["rows"] for step in outer):
        return None
    joined = math.prod(float(step["rows"] or 0) * float(step["filtered"] or 100) / 100 for step in outer)
    return round(min(joined, most)) if math.isfinite(joined) else None
