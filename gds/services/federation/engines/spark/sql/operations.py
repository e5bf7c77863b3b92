"""Calls, casts and constants in Spark's SQL, each of the type that DuckDB gives it."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gds.resources.duckdb import values
from gds.resources.duckdb.column_types import FLOAT_DIGITS, round_trips
from gds.resources.sql.names import quote_name
from gds.services.federation.engines.spark.sql import allowed, types
from gds.services.federation.engines.spark.sql.allowed import FunctionSignature
from gds.services.federation.engines.spark.sql.types import NULL, TEXT, SparkValue, unsupported

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

NULL_VALUE = SparkValue("null", NULL, "null")
# Some forms repeat an argument, so nesting them could double the text at each step.
_LONGEST_SQL = 1 << 20
_MOST_PLACES = 22
# No later code point has a case.
_PAST_LETTERS = 0x20000


class Operations:
    """A builder of Spark expressions, which asks DuckDB for the type of each and the value of each constant."""

    def __init__(self, connection: "DuckDBPyConnection") -> None:
        self._connection = connection

    def constant(self, sql: str) -> SparkValue:
        """Evaluate a constant expression in DuckDB."""
        sql_type = (answer := self._connection.sql(f"select {sql}")).types[0]
        name, kind = str(sql_type), values.column_of("", sql_type).kind
        if name == "INTERVAL":
            parts = "date_part('year', #1), month(#1), 0, day(#1), hour(#1), minute(#1), microsecond(#1)"
            *whole, micros = answer.project(parts).fetchall()[0]
            text = f"make_interval({', '.join(map(str, whole))}, {micros}bd * 0.000001)"
            return SparkValue("" if micros is None else text, name, sql)
        if not types.is_supported(name):
            raise unsupported(f"the type {name}")
        ((text,),) = answer.project(values.to_text("#1", kind)).fetchall()
        value = SparkValue(types.from_text("null" if text is None else types.string_literal(text), name), name, sql)
        if text and value.family in "dtz" and not re.fullmatch(types.DATETIME_PATTERN, text):
            raise unsupported(f"the date {text}, which is not in the years 1 to 9999")
        return value if text is not None else SparkValue(types.cast("null", name), name, sql)

    def integer_value(self, value: SparkValue) -> int | None:
        """Its value, if it is an integer constant."""
        if not value.constant or value.family != "i":
            return None
        number: int | None = self._connection.sql(f"select {value.constant}").fetchall()[0][0]
        return number

    def type_of(self, probe: str) -> str:
        return str(self._connection.sql(f"select {probe}").types[0])

    def cast(self, value: SparkValue, to: str) -> SparkValue:
        if value.type == to and value.string is None:
            return value
        if value.constant:
            return self.constant(f"cast({value.constant} as {to})")
        for source, target, sql in allowed.CASTS:
            if re.fullmatch(source, value.family) and re.fullmatch(target, SparkValue("", to).family):
                return SparkValue(types.cast(sql.format(value.sql), to), to)
        raise unsupported(f"a cast from {value.type} to {to}")

    def unify(self, operands: Sequence[SparkValue], *, to_compare: bool = False) -> list[SparkValue]:
        """Cast them to one type. Exact numbers are compared as they are, because a common type could round them."""
        known = [value for value in operands if value.string is None and value.type != NULL]
        if not known:
            return list(operands)
        if to_compare and all(value.family in "in" for value in known):
            return [value if value.string is None else self._number(value.string) for value in operands]
        common = self.type_of(f"coalesce({', '.join(value.probe for value in known)})")
        for value in known:
            if self._would_round(value, common):
                raise unsupported(f"a {value.type} that would be rounded to meet a {common}, without a cast")
        return [self.cast(value, common) for value in operands]

    def _would_round(self, value: SparkValue, to: str) -> bool:
        if value.family not in "in":
            return False
        if to not in FLOAT_DIGITS:
            return types.scale_of(to) < types.scale_of(value.type)
        if value.constant:
            return not self._connection.sql(f"select {round_trips(value.constant, to)}").fetchall()[0][0]
        return value.digits > FLOAT_DIGITS[to]

    def scalar(self, name: str, arguments: Sequence[SparkValue]) -> SparkValue:
        if all(argument.constant for argument in arguments):
            return self.constant(_probe(name, arguments))
        return self.call(name, allowed.SCALARS[name], arguments)

    def call(
        self,
        name: str,
        forms: Sequence[FunctionSignature],
        arguments: Sequence[SparkValue],
        over: str = "",
        distinct: bool = False,
    ) -> SparkValue:
        signature = "".join(map(self._signature_letters, arguments))
        if not (form := next((form for form in forms if re.fullmatch(form.takes, signature)), None)):
            given = (argument.type + " constant" * bool(argument.constant) for argument in arguments)
            raise unsupported(f"{allowed.describe_call(name)} with these arguments: {', '.join(given) or 'none'}")
        own = self.type_of(_probe(name, arguments) + " over ()" * (name in allowed.WINDOWS))
        places = self.integer_value(arguments[-1]) if "{n}" in form.sql else 0
        if (places or 0) > _MOST_PLACES:
            raise unsupported(f"{name}() to more than {_MOST_PLACES} places")
        if form.through == "common":
            arguments = self.unify(arguments)
        elif form.through:
            arguments = [self.cast(argument, own if form.through == "own" else form.through) for argument in arguments]
        texts = [argument.sql for argument in arguments]
        parts = {case: self._case_table(case) for case in ("upper", "lower") if f"{{{case}}}" in form.sql}
        parts |= {"all": ", ".join(texts), "n": str(places), "over": over, "distinct": "distinct " * distinct}
        sql = form.sql.format(*texts, **parts)
        if len(sql) > _LONGEST_SQL:
            raise unsupported(f"so deep a nest of {allowed.describe_call(name)}")
        keeps_digits = name in ("min", "max", "least", "greatest", "lag", "lead")
        digits = max(argument.digits for argument in arguments) if keeps_digits else 0
        return SparkValue(types.cast(sql, own), own, digits=digits)

    def _case_table(self, change: str) -> str:
        """The letters that DuckDB's `upper` or `lower` changes, and what it makes of them. It skips the surrogates."""
        ((letters, changed),) = self._connection.execute(
            f"""select letters, {change}(letters) from (
                    select string_agg(c, '' order by c) as letters
                    from (select chr(if(n >> 11 = 27, 32, n)::int) as c from range(1, {_PAST_LETTERS}) t(n))
                    where {change}(c) <> c)"""
        ).fetchall()
        return f"{types.string_literal(letters)}, {types.string_literal(changed)}"

    def _signature_letters(self, value: SparkValue) -> str:
        if value.family == "v" and not value.sql:
            return "0"
        number = self.integer_value(value)
        return value.family + ("" if number is None or not 0 <= number < 1 << 31 else "+" if number else "=")

    def _number(self, text: str) -> SparkValue:
        if not re.fullmatch(r"\s*[-+]?[0-9]{1,38}\s*", text):
            raise unsupported(f"the text '{text[:60]}' as a number")
        return self.constant(f"({int(text)})")


def text_constant(string: str) -> SparkValue:
    return SparkValue(types.string_literal(string), TEXT, values.literal(string), string)


def _probe(name: str, arguments: Sequence[SparkValue]) -> str:
    return f"{quote_name(name)}({', '.join(argument.probe for argument in arguments)})"
