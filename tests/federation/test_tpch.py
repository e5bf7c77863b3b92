"""TPC-H's queries over three sites equal the same queries on one local database."""

import pytest

import gds
from tests.federation import tpch

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory, postgres, mariadb):
    with tpch.loaded(0.1, tmp_path_factory.mktemp("tpch"), postgres, mariadb) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def federation(data, start_module_site, federate):
    site = federate({name: start_module_site(url).factory for name, url in data.urls.items()})
    with gds.connect(site.factory) as session:
        yield session


@pytest.mark.parametrize("number", range(1, 23))
def test_a_query_gives_what_one_database_would(number, data, federation):
    assert list(federation.query(tpch.federated(number)).rows()) == data.expected(number)
