"""Runs SQLAlchemy's dialect suite against the factory in --dburi. See ../test_suite.py."""

import os
import random
import re
from collections import defaultdict

import pytest
from sqlalchemy.dialects import registry

# The suite compares each driver with the one that a URL without `+` would have.
registry.register("gds", "gds.dbapi.dialects.entry", "FactoryDialect")
pytest.register_assert_rewrite("sqlalchemy.testing.assertions")

from sqlalchemy.testing.plugin.pytestplugin import *  # noqa: E402, F403

_MANY_CASES, _SAMPLED_CASES = 30, 16


def pytest_collection_finish(session):
    """A dozen tests have half of all the cases. Unless the whole suite is asked for, a fixed sample of those runs."""
    cases = defaultdict(list)
    for item in session.items:
        cases[item.nodeid.partition("[")[0]].append(item)
    for name, items in cases.items():
        if len(items) > _MANY_CASES and "GDS_DIALECT_SUITE" not in os.environ:
            for item in random.Random(name).sample(items, len(items) - _SAMPLED_CASES):
                session.items.remove(item)


@pytest.fixture(autouse=True)
def _skip_unsupported(request):
    from requirements import UNSUPPORTED_TESTS
    from sqlalchemy.testing import config

    for (databases, reason), pattern in UNSUPPORTED_TESTS.items():
        if config.db.name in databases and re.search(pattern, request.node.name):
            pytest.skip(reason)
