"""Runs SQLAlchemy's dialect suite against the factory in --dburi. See ../test_suite.py."""

import re

import pytest
from sqlalchemy.dialects import registry

# The suite compares each driver with the one that a URL without `+` would have.
registry.register("gds", "gds.dbapi.dialects.entry", "FactoryDialect")
pytest.register_assert_rewrite("sqlalchemy.testing.assertions")

from sqlalchemy.testing.plugin.pytestplugin import *  # noqa: E402, F403


@pytest.fixture(autouse=True)
def _skip_unsupported(request):
    from requirements import UNSUPPORTED_TESTS
    from sqlalchemy.testing import config

    for (databases, reason), pattern in UNSUPPORTED_TESTS.items():
        if config.db.name in databases and re.search(pattern, request.node.name):
            pytest.skip(reason)
