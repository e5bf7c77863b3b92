"""Whether a row can meet two predicates: a query's and a fragment's, or those of two fragments."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import islice, product
from typing import Any

from gds.services.federation.predicates import (
    OPERATORS,
    And,
    Compare,
    In,
    IsNull,
    Or,
    Predicate,
    Test,
    map_tests,
    tests_of,
    values_of,
)
from gds.services.federation.predicates.type_families import FLOATS, TypeFamily, coerce_to_family, family_of
from gds.soap.catalog import Table

_MOST_DISJUNCTS = 1000


def can_both_hold(first: Predicate, second: Predicate, table: Table) -> bool:
    """False only if no row can meet both. The types matter: '05' and '5' are one integer, and two texts."""
    families = {column.name: family_of(column.sql_type) for column in table.columns}
    return _is_satisfiable(And((first, second)), families)


def can_share_a_row(first: Predicate, second: Predicate, table: Table) -> bool:
    """Of two fragments' conditions. The residual filter compares floats exactly, so they need no margin."""
    families = {column.name: family_of(column.sql_type) for column in table.columns}
    floats = {name: TypeFamily.DECIMAL for name, family in families.items() if family in FLOATS}
    return _is_satisfiable(And((first, second)), families | floats)


def overlap_as_written(first: Predicate, second: Predicate) -> bool:
    """Of two fragments' conditions, before any table is known. A column is of the type that it is compared with."""
    both = map_tests(And((first, second)), lambda test: replace(test, column=test.column.lower()))
    compared = [(test.column, value) for test in tests_of(both) for value in values_of(test)]
    families = {name: TypeFamily.TEXT for name, _ in compared} | {
        name: TypeFamily.DATE if isinstance(value, date) else TypeFamily.DECIMAL
        for name, value in compared
        if not isinstance(value, str)
    }
    return _is_satisfiable(both, families)


def _is_satisfiable(predicate: Predicate, families: Mapping[str, TypeFamily | None]) -> bool:
    def fit(test: Test) -> Predicate:
        if isinstance(test, IsNull):
            return test
        return And((IsNull(test.column, negated=True), coerce_to_family(test, families.get(test.column))))

    return any(map(_is_possible, _disjuncts(map_tests(predicate, fit))))


def _disjuncts(predicate: Predicate) -> list[list[Test]]:
    """Wherever the predicate holds, so do all the tests of some case. A part with too many cases is left out."""
    if isinstance(predicate, Or):
        cases = list(islice((case for part in predicate.parts for case in _disjuncts(part)), _MOST_DISJUNCTS + 1))
        return cases if len(cases) <= _MOST_DISJUNCTS else [[]]
    if not isinstance(predicate, And):
        return [[predicate]]
    cases = [[]]
    for more in map(_disjuncts, predicate.parts[:_MOST_DISJUNCTS]):
        if len(cases) * len(more) <= _MOST_DISJUNCTS:
            cases = [old + new for old, new in product(cases, more)]
    return cases


def _is_possible(tests: Sequence[Test]) -> bool:
    columns: dict[str, list[Test]] = {}
    for test in tests:
        columns.setdefault(test.column, []).append(test)
    return all(map(_has_a_value, columns.values()))


def _has_a_value(tests: Sequence[Test]) -> bool:
    if len({test.negated for test in tests if isinstance(test, IsNull)}) > 1:
        return False
    bounds: list[tuple[str, Any]] = [(test.operator, test.value) for test in tests if isinstance(test, Compare)]
    lists = [set(test.values) for test in tests if isinstance(test, In)]
    low = max((value for sign, value in bounds if sign[0] == ">"), default=None)
    high = min((value for sign, value in bounds if sign in ("<", "<=")), default=None)
    if not lists and (low is None or high is None or low < high):
        return True
    candidates: set[Any] = set.intersection(*lists) if lists else {low}
    return any(all(OPERATORS[sign](candidate, value) for sign, value in bounds) for candidate in candidates)
