"""A database's errors are known by their codes, whatever language it speaks."""

import pytest

import gds
from tests.replication.test_tables import FAMILY
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def in_german(mariadb):
    mariadb.execute("set global lc_messages = 'de_DE'")
    yield
    mariadb.execute("set global lc_messages = 'en_US'")


def test_a_row_that_comes_before_its_parent_is_tried_again(pair, in_german):
    source = FAMILY.format("") + "insert into child values (1, 1, 0)"
    both = pair(source, FAMILY.format(""), ("sqlite", "mariadb"), longest_retry_seconds=0.1, job_attempts=1000)
    job = both.job("parent", "child")
    eventually(lambda: job.state().failures)
    assert "Fremdschlüssel" in str(job.state().last_error)
    both.source.direct("insert into parent values (1, 0)")
    job.wait()
    assert both.target.rows("select * from child") == [(1, 1, 0)]


def test_a_subscriptions_query_may_repeat_a_name(pair, in_german):
    source = gds.Distribution(pair("", systems=("mariadb", "sqlite")).site.factory_of("source"))
    assert source.subscribe("select 1 n, 2 n").state().status == "WAITING"
