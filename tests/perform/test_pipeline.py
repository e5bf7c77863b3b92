"""Results flow through linked activities, and are whole or visibly failed."""

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

import gds
from gds.errors import LimitExceeded, SqlError
from gds.perform.activity import Output
from gds.services.session.response import as_element_content
from tests import calls
from tests.calls import Fault, payload, perform, query, respond, stream, stylesheet, transform
from tests.servers.programs import eventually

OUTPUTS = ["webRowSetStream", "rowSetStream", "csvStream", "jsonStream", "arrowStream", "parquetStream"]
EARLY_FAILURE = "select 1 / (5 - i) from generate_series(1, 6) i"
# Random digits, so that even Parquet has sent more than is held back.
LATE_FAILURE = f"select {' || '.join(['random()::text'] * 24)}, 1 / (50000 - i) from generate_series(1, 60000) i"


@pytest.fixture(scope="module")
def site(start_module_site, empty_postgres_url):
    return start_module_site(empty_postgres_url)


def megabytes(count, letter="x"):
    """A query, and its result as CSV."""
    sql = f"select repeat('{letter}', 1023) as v from generate_series(1, {count * 1024})"
    return sql, b"v\n" + (letter.encode() * 1023 + b"\n") * (count * 1024)


def links(response):
    assert response[-1].get("status") == "PROCESSING"
    return {it.get("name"): it.get("url") for it in response[:-1]}


def test_two_large_results_share_a_reply_in_either_order(session):
    (a_sql, a), (b_sql, b) = megabytes(12, "a"), megabytes(12, "b")
    queries = query(a_sql, name="p", to="a") + query(b_sql, to="b")
    for order in (respond("a") + respond("b"), respond("b") + respond("a")):
        assert session.perform(calls.document(queries, order)) == {"a": a, "b": b}


def test_one_output_feeds_several_activities(session):
    counter = transform(stylesheet('<xsl:value-of select="count(//w:currentRow)"/>'))
    results = session.perform(calls.document(query(megabytes(12)[0], output="webRowSetStream"), counter, respond()))
    assert results["out"] == b"12288"
    assert results["rows"].count(b"<currentRow>") == 12288


def test_streams_of_one_output_can_be_read_one_after_the_other(session):
    sql, expected = megabytes(40)
    urls = links(perform(session.handle, query(sql), stream("a"), stream("b")))
    with requests.get(urls["a"], stream=True) as first, requests.get(urls["b"], stream=True) as second:
        assert second.content == expected
        assert calls.status(session.handle) == "PROCESSING"
        assert first.content == expected
    assert calls.status(session.handle) == "COMPLETED"


def test_spooling_is_limited(start_site, empty_postgres_url):
    with gds.connect(start_site(empty_postgres_url, spool_megabytes=2).factory) as session:
        sql, expected = megabytes(20)
        with pytest.raises(LimitExceeded, match=r"limits\.spool_megabytes"):
            session.perform(calls.document(query(sql), stream("a"), stream("b")))
        assert b"".join(session.export(sql)) == expected


def test_a_request_takes_one_connection_at_a_time(session):
    queries = [query("select pg_backend_pid(), pg_sleep(0.01)", name=f"q{n}", to=f"r{n}") for n in range(20)]
    assert len(set(session.perform(calls.document(*queries)).values())) <= 5


def test_in_the_background_other_results_become_streams(session):
    urls = links(
        perform(session.handle, query("select 1 as a"), stream("a/b ü"), query("select 2 as b", name="p", to="more"))
    )
    assert urls == {"a/b ü": f"{session.handle}/streams/a%2Fb%20%C3%BC", "more": f"{session.handle}/streams/more"}
    replies = [requests.get(url) for url in urls.values()]
    assert [it.text for it in replies] == ["a\n1\n", "b\n2\n"]
    assert replies[0].headers["Content-Type"] == "text/csv; charset=utf-8"
    assert calls.status(session.handle) == "COMPLETED"
    for url, cause in [(urls["more"], "has been read"), (urls["more"] + "e", "Did you mean 'more'")]:
        reply = requests.get(url)
        assert reply.status_code == 404
        assert cause in reply.text


def test_an_unread_stream_holds_the_query_back_and_the_session_busy(session):
    perform(session.handle, f'<request name="big">{query(calls.ENDLESS)}{stream()}</request>')

    def rows():
        return int(session.service_data("runningRequests")[0].find("*[@name='big']/{*}activity[@name='q']").get("rows"))

    eventually(rows)
    with pytest.raises(Fault) as raised:
        perform(session.handle, query("select 1"))
    assert raised.value.code == "session-busy"
    with pytest.raises(Fault):
        perform(session.handle, "<nonsense/>")
    assert (calls.status(session.handle), session.service_data("lastFault")) == ("PROCESSING", [])
    assert rows() < 500_000
    response = perform(session.handle, '<terminate requestName="big"/>', query("select 1 as n"))
    assert payload(response, "rows") == b"n\n1\n"


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_early_failure_is_a_fault(session, output):
    with pytest.raises(Fault, match=r"activity 'q', line 1: .*division by zero"):
        perform(session.handle, query(EARLY_FAILURE, output=output))
    reply = requests.get(links(perform(session.handle, query(EARLY_FAILURE, output=output), stream()))["s"])
    assert reply.status_code == 500
    assert "division by zero" in reply.text


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_late_failure_drops_the_connection_and_leaves_its_cause(session, output):
    def fetch_reply():
        return requests.post(session.handle, calls.perform_message(query(LATE_FAILURE, output=output)))

    def fetch_stream():
        return requests.get(links(perform(session.handle, query(LATE_FAILURE, output=output), stream()))["s"])

    for fetch in (fetch_reply, fetch_stream):
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            fetch()
        assert (calls.status(session.handle), calls.last_fault_code(session.handle)) == ("ERROR", "sql-error")


def test_our_client_raises_the_cause_of_a_late_failure(session):
    for attempt in (
        lambda: session.query(LATE_FAILURE).table(),
        lambda: list(session.export(LATE_FAILURE)),
        lambda: session.perform(calls.document(query(LATE_FAILURE))),
        lambda: session.perform(calls.document(query(LATE_FAILURE, output="rowSetStream"), transform(stylesheet("x")))),
    ):
        with pytest.raises(SqlError, match="division by zero"):
            attempt()


@pytest.mark.parametrize("database", ["postgresql", "sqlite"])
def test_one_row_past_the_limit_fails_the_request(start_site, empty_postgres_url, database):
    site = start_site(empty_postgres_url if database == "postgresql" else None, query_rows=100)
    with gds.connect(site.factory) as session:
        assert len(list(session.query(f"{calls.ENDLESS} limit 100"))) == 100
        with pytest.raises(LimitExceeded, match=r"more than 100 rows \(limits\.query_rows\)"):
            list(session.query(f"{calls.ENDLESS} limit 101"))


@given(st.lists(st.text("]>\r\né<&", max_size=4), max_size=6))
def test_text_survives_cdata_wherever_its_chunks_are_cut(parts):
    data = "".join(parts).encode()
    for chunks in ([part.encode() for part in parts], [bytes([byte]) for byte in data]):
        written = b"".join(as_element_content(iter(chunks), Output("o")))
        assert (etree.fromstring(b"<r>" + written + b"</r>").text or "").encode() == data


def test_a_slow_load_slows_its_source_and_spools_nothing(start_site, make_sqlite, tmp_path):
    (tmp_path / "a.csv").write_text("v\n" + f"{'x' * 1023}\n" * 20_000)
    url = f"sqlite:///{make_sqlite('create table t (v text)')}"
    resources, remotes = {"data": {"url": url, "write_url": url}}, {"here": {"url": tmp_path.as_uri()}}
    load = '<csvStream from="fetched"/><loadIntoTable tableName="t"/>'
    with gds.connect(start_site(resources=resources, remotes=remotes, spool_megabytes=1).factory) as session:
        fetch = calls.from_url(f"{tmp_path.as_uri()}/a.csv")
        response = perform(session.handle, fetch, f'<sqlBulkLoadRowSet name="l">{load}</sqlBulkLoadRowSet>')
    assert payload(response, "l") == b'<resultStream updateCount="20000"/>'
