"""Whether a row can meet two predicates: a query's and a fragment's, or those of two fragments."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import islice, product
from typing import Any

from gds.rows.catalog import Table
from gds.services.federation.predicates import (
    All,
    Compare,
    Either,
    In,
    IsNull,
    Predicate,
    Test,
    rewritten,
    tests_of,
    values_of,
)
from gds.services.federation.type_families import TypeFamily, family_of, fitted

_MOST_CASES = 1000
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "<>": operator.ne}


def can_both_hold(first: Predicate, second: Predicate, table: Table) -> bool:
    """False only if no row can meet both. The types matter: '05' and '5' are one integer, and two texts."""
    return _can_both_hold(first, second, {column.name: family_of(column.sql_type) for column in table.columns})


def can_share_a_row(first: Predicate, second: Predicate, table: Table) -> bool:
    """Of two fragments' conditions. The sieve compares floats exactly, so they need no margin."""
    families = {column.name: family_of(column.sql_type) for column in table.columns}
    floats = {name: TypeFamily.DECIMAL for name, it in families.items() if it in (TypeFamily.FLOAT, TypeFamily.DOUBLE)}
    return _can_both_hold(first, second, families | floats)


def overlap_as_written(first: Predicate, second: Predicate) -> bool:
    """Of two fragments' conditions, before any table is known. A column is of the sort that it is compared with."""
    first, second = (rewritten(it, lambda test: replace(test, column=test.column.lower())) for it in (first, second))
    compared = [(test.column, it) for test in tests_of(All((first, second))) for it in values_of(test)]
    families = {name: TypeFamily.TEXT for name, _ in compared} | {
        name: TypeFamily.DATE if isinstance(it, date) else TypeFamily.DECIMAL
        for name, it in compared
        if not isinstance(it, str)
    }
    return _can_both_hold(first, second, families)


def _can_both_hold(first: Predicate, second: Predicate, families: Mapping[str, TypeFamily | None]) -> bool:
    def fit(test: Test) -> Predicate:
        if isinstance(test, IsNull):
            return test
        return All((IsNull(test.column, negated=True), fitted(test, families.get(test.column))))

    return any(map(_is_possible, _cases(rewritten(All((first, second)), fit))))


def _cases(predicate: Predicate) -> list[list[Test]]:
    """Wherever the predicate holds, so do all the tests of some case. A part with too many cases is left out."""
    if isinstance(predicate, Either):
        cases = list(islice((case for part in predicate.parts for case in _cases(part)), _MOST_CASES + 1))
        return cases if len(cases) <= _MOST_CASES else [[]]
    if not isinstance(predicate, All):
        return [[predicate]]
    cases = [[]]
    for more in map(_cases, predicate.parts[:_MOST_CASES]):
        if len(cases) * len(more) <= _MOST_CASES:
            cases = [old + new for old, new in product(cases, more)]
    return cases


def _is_possible(tests: Sequence[Test]) -> bool:
    columns: dict[str, list[Test]] = {}
    for test in tests:
        columns.setdefault(test.column, []).append(test)
    return all(map(_has_a_value, columns.values()))


def _has_a_value(tests: Sequence[Test]) -> bool:
    if len({it.negated for it in tests if isinstance(it, IsNull)}) > 1:
        return False
    bounds: list[tuple[str, Any]] = [(it.operator, it.value) for it in tests if isinstance(it, Compare)]
    lists = [set(it.values) for it in tests if isinstance(it, In)]
    low = max((value for sign, value in bounds if sign[0] == ">"), default=None)
    high = min((value for sign, value in bounds if sign in ("<", "<=")), default=None)
    if not lists and (low is None or high is None or low < high):
        return True
    candidates: set[Any] = set.intersection(*lists) if lists else {low}
    return any(all(_OPERATORS[sign](it, value) for sign, value in bounds) for it in candidates)
