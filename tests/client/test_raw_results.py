"""A query takes one round trip, and gives the same rows in whichever form they travel."""

import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from lxml import etree

import gds
from gds.builder import templates
from gds.builder.values import Untyped
from gds.soap import lifetime, raw_results
from gds.soap.raw_results import SmallResult
from gds.soap.reply import EndMarked
from tests import calls
from tests.servers.programs import free_port
from tests.servers.relays import round_trip_relay

VARIANTS = (
    "select column1 as v, column1 as v, 1 as \"a\nb\" from (values (1), (null), (''), (2.5), (x'00ff'), "
    "(cast(x'ff' as text)), ('[\"' || char(0, 10, 13, 8232, 65535) || ']]>東'))"
)
TYPED = (
    "select n, n / 3.0, 'NaN'::float8, n > 1, 1.50::numeric(5, 2), '\\x00'::bytea, 'infinity'::date, '24:00'::time, "
    "'2024-02-29 12:00+01'::timestamptz, null::text, '', E'\\\\.\\n\"', array[n], B'10' "
    "from generate_series(1, {}) as n"
)


@pytest.mark.parametrize("rows", [1, 400_000])
def test_a_session_with_one_query_takes_one_connection_and_three_round_trips(start_site, sample, rows):
    with round_trip_relay(port := free_port()) as relay:
        server = {"port": port, "public_url": f"http://127.0.0.1:{relay.port}"}
        site = start_site(resources={"data": sample | {"readers": ["anyone"]}}, server=server)
        with gds.connect(site.factory) as session:
            assert b"".join(session.export(f"{calls.ENDLESS} limit {rows}")).count(b"\n") == rows + 1
        assert relay.turns == ["connect", "call", "call", "call"]
        with gds.connect(site.factory) as session:
            relay.turns.clear()
            results = [session.query("select ?", [n]) for n in range(3)]
            assert ([list(it) for it in results], relay.turns) == ([[(0,)], [(1,)], [(2,)]], ["call"] * 3)


@pytest.mark.parametrize("skew", [0, -3, -7200, 7200, 59.4, 59.399, 59.39, 58])
def test_a_new_session_lives_no_longer_than_its_lifetime_whatever_the_clocks_say(start_site, clock, skew):
    clock.ahead = skew
    with gds.connect(start_site(clock=clock).factory, lifetime=60) as session:
        (window,) = session.service_data("terminationTime")
        assert 50 < lifetime.time_in(window, "after") - lifetime.time_in(window, "timestamp") <= 60


def readings(session, sql):
    result = session.query(sql)
    as_text = session.query(sql, as_text=True).table()
    return list(result.columns), repr(list(result)), as_text.schema, as_text.to_pydict(), b"".join(session.export(sql))


def assert_same_in_soap(session, sql, monkeypatch, is_small=True):
    """Without the header, the service answers as version 0.1.0 does."""
    assert isinstance(session.query(sql).as_sent(), SmallResult) == is_small
    raw = readings(session, sql)
    monkeypatch.setattr(raw_results, "HEADER", b"")
    assert not isinstance(session.query(sql).as_sent(), SmallResult)
    assert readings(session, sql) == raw


@pytest.mark.parametrize("sql", [VARIANTS, f"{VARIANTS} where 0", f"{VARIANTS} union all {VARIANTS}"])
def test_variant_columns_are_the_same_in_json_and_in_arrow(session, monkeypatch, sql):
    assert_same_in_soap(session, sql, monkeypatch)


@pytest.mark.parametrize("rows", [0, 1, 100, 200])
def test_typed_columns_are_the_same_in_json_and_in_arrow(start_site, empty_postgres_url, monkeypatch, rows):
    with gds.connect(start_site(empty_postgres_url).factory) as session:
        assert_same_in_soap(session, TYPED.format(rows), monkeypatch, is_small=rows < 200)


@pytest.mark.parametrize("sql", ["select 1", "", "<expression>?</expression> & \r\n", "\x00\udcff"])
def test_a_query_that_is_written_as_text_equals_one_that_is_built(sql):
    parameters = [
        None,
        True,
        -1,
        1e-7,
        Decimal("1.50"),
        "",
        '<&>\r"東',
        "\x01",
        Untyped("7"),
        Untyped("\x02"),
        b"",
        b"<",
    ]
    parameters += [date(2024, 2, 29), datetime(2024, 2, 29, tzinfo=UTC)]
    (built := gds.Document()).sql_query_statement(sql, parameters, format="csv", as_text="a<", encoding="base64")
    written = templates.query_in_reply(sql, parameters, "csv", as_text="a<")
    assert etree.canonicalize(written.decode()) == etree.canonicalize(bytes(built).decode())


@pytest.mark.parametrize("step", range(1, 12))
def test_the_end_mark_is_found_wherever_the_chunks_are_cut(step):
    data = b"0123456789"
    body = EndMarked((data[at : at + step] for at in range(0, len(data), step)), 4)
    assert (b"".join(body), body.end) == (b"012345", b"6789")


def test_a_small_result_is_read_without_arrow(site):
    code = f"import sys, gds; print(*gds.connect({site.factory!r}).query('select 1'), 'pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(1,) False\n"
