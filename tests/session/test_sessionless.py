"""Perform documents that run with no session."""

import pytest

from gds import errors
from gds.builder.document import Document
from gds.container.access.caller import Caller
from gds.services.session.sessionless import ResourceAccess

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n"


@pytest.fixture
def site(start_site, make_sqlite):
    url = f"sqlite:///{make_sqlite('create table t (n integer)')}"
    return start_site(resources={"data": {"url": url, "write_url": url}})


def access_to(site, check=None):
    return ResourceAccess.open(site.site.container, "data", Caller(), "/data/data", check)


def query(sql):
    (document := Document()).sql_query_statement(sql, format="csv")
    return document


def test_an_input_is_written_whole_or_not_at_all(site):
    def cut():
        yield b"n\n3\n"
        raise errors.CallerGone("Gone.")

    access, load = access_to(site), Document()
    load.sql_bulk_load_row_set(load.input_stream("in"), "t", format="csv")
    assert b'updateCount="2"' in access.call(load, [b"n\n1\n", b"2\n"])
    with pytest.raises(errors.CallerGone):
        access.call(load, cut())
    assert access.call(query("select sum(n) as total from t")).split() == [b"total", b"3"]
    assert not site.site.container.held_instances()[1:]


def test_a_check_of_the_callers_own_stops_the_request(site):
    def check():
        raise errors.NotPermitted("No longer.")

    with pytest.raises(errors.NotPermitted), access_to(site, check).reading(query(ENDLESS)) as chunks:
        for _ in chunks:
            pass


def test_a_site_that_stops_ends_the_request(site):
    with access_to(site).reading(query(ENDLESS)) as chunks:
        next(chunks)
        site.stop()
        with pytest.raises(errors.ServerRestarted):
            list(chunks)
