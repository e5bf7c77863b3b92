"""The state database behind a pooler in transaction mode."""

import pytest

import gds
from gds.container.state.database import open_state
from gds.core.settings import Server
from gds.errors import BadSetting
from tests.servers.postgresql import pgbouncer

pytestmark = pytest.mark.slow

IGNORING = {"ignore_startup_parameters": "options"}


@pytest.mark.parametrize("settings", [{}, IGNORING])
def test_it_keeps_its_time_limits_and_exact_times(start_site, postgres, tmp_path, settings):
    with pgbouncer(postgres, **settings) as pooler:
        url = pooler.url(postgres.create_database(), "postgres")
        with open_state(Server(state_url=url, state_dir=tmp_path)) as state, state.transaction() as connection:
            limits = "current_setting('statement_timeout'), current_setting('idle_in_transaction_session_timeout')"
            assert connection.exec_driver_sql(f"select 0.1::float8 + 0.2, {limits}").one() == (0.1 + 0.2, "10s", "10s")
        site = start_site(server={"state_url": url})
        with gds.connect(site.factory) as session:
            assert list(session.query("select 1")) == [(1,)]
        site.stop()


def test_options_that_do_not_reach_the_server_are_refused(start_site, postgres):
    with pgbouncer(postgres, **IGNORING) as pooler, pytest.raises(BadSetting, match=r"server\.state_url.*options"):
        start_site(server={"state_url": pooler.url("postgres", "postgres") + "?options=-c%20search_path%3Dlab"})
