"""Functions in a federation's queries, with the calls counted at the service."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.errors import GdsError, LimitExceeded, SiteBusy, SourceFailed, SqlError, TimeLimitExceeded, ValueDoesNotFit
from tests import calls
from tests.federation.functions.services import Echo, Lab, spyne_server
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

_ROWS = "with recursive r(n) as (select 0 union all select n + 1 from r where n < 4999) select"


@pytest.fixture(scope="module")
def lab():
    with spyne_server(Lab, Echo) as server:
        yield server


@pytest.fixture(scope="module")
def start(start_module_site, make_sqlite, lab):
    p = make_sqlite(f"create table p (id integer, x integer); insert into p {_ROWS} n, n from r; create table twin (a)")
    t = make_sqlite(
        f"create table t (id integer, k integer); insert into t {_ROWS} n * 7, n % 10 from r limit 700;"
        "create table twin (a)"
    )
    sources = start_module_site(resources={"a": {"url": f"sqlite:///{p}"}, "b": {"url": f"sqlite:///{t}"}})

    def start(sources_too=(), push_down=False, **limits):
        federates = {name: sources.factory_of(name) for name in ("a", "b", *sources_too)}
        # With push-down, the sources would hide a call that comes too early.
        resource = {"federates": federates, "functions": [lab.wsdl], "push_down": push_down}
        remotes = {"sources": {"url": sources.url}, "lab": {"url": lab.url}}
        return start_module_site(resources={"all": resource}, remotes=remotes, **limits)

    return start


@pytest.fixture(scope="module")
def site(start):
    return start()


def rows(session, sql, params=()):
    return sorted(session.query(sql, params).rows())


JOINED = [n * 7 for n in range(700) if n % 10 == 1]


@pytest.mark.parametrize(
    "sql",
    [
        "select Twice(x) from p, t where p.id = t.id and k = 1",
        "select 2 * x from p, t where twice(x) > 0 and p.id = t.id and k = 1",
        "select 2 * x from p join t on p.id = t.id and twice(x) > 0 where k = 1",
        "select 2 * x from p join t using (id) group by x having twice(x) > 0 and sum(k) = 1",
        "with q as (select k, twice(x) y from p join t using (id)) select y from q where y > 0 and k = 1",
    ],
)
def test_calls_come_after_joins_and_filters(session, lab, sql):
    lab.calls.clear()
    assert rows(session, sql) == [(2 * it,) for it in JOINED]
    assert sorted(lab.calls) == JOINED


def test_explain_counts_the_calls(session, lab):
    lab.calls.clear()
    *_, made, result = session.query("explain select twice(x % 3) from p").table().to_pylist()
    assert (made["step"], made["source"], made["rows"], len(lab.calls)) == ("calls", "twice", 3, 3)
    assert result["rows"] == 5000


def test_equal_arguments_make_one_call_and_null_makes_none(session, lab):
    lab.calls.clear()
    sql = "select sum(twice(x % 3)), max(twice(twice(x % 2))), count(twice(nullif(x, x))) from p"
    assert rows(session, sql) == [(2 * sum(n % 3 for n in range(5000)), 4, 0)]
    assert sorted(lab.calls) == [0, 1, 2]


def test_an_evaluation_shows_its_calls(session, lab):
    rows(session, "select twice(x % 3) from p")
    (evaluation,) = session.service_data("evaluation")
    assert [(it.get("function"), it.text) for it in calls.service_data(evaluation.text, "calls")] == [("twice", "3")]


def test_a_caller_imports_a_service_into_one_session(start_module_site, lab, web):
    site = start_module_site(resources={"all": {"federates": {}}}, remotes={"lab": {"url": lab.url}})
    asking = '<g:importSchema><g:webService wsdl="{}"/></g:importSchema>'.format
    with gds.connect(site.factory) as session, gds.connect(site.factory) as other:
        with pytest.raises(calls.Fault, match="not under any"):
            calls.call(session.handle, asking(web.url))
        calls.call(session.handle, asking(lab.wsdl))
        assert rows(session, "select twice(4)") == [(8,)]
        with pytest.raises(SqlError, match="twice does not exist"):
            rows(other, "select twice(4)")


def test_a_call_may_be_in_a_lambda(session):
    assert rows(session, "select list_max(list_transform([1, 2], lambda v: twice(v)))") == [(4,)]


def test_calls_are_made_several_at_a_time(session):
    assert rows(session, "select sum(meet(x)) from p where x < 4") == [(6,)]


def test_columns_are_named_as_written_and_the_engine_keeps_its_own_functions(session):
    sql = "select Twice( ? ), Answer(), reverse('ab') r, Lab_Reverse('ab') as s"
    assert b"".join(session.export(sql, [4])) == b"Twice( ? ),Answer(),r,s\n8,42,ba,the service's\n"


def test_values_travel_exactly(session):
    same = {
        "decimal": ["-12345678901234567890.123456789012345678", "0.00000004"],
        "double": ["0.30000000000000004::double", "'-inf'::double"],
        "long": ["9007199254740993"],
        "boolean": ["false"],
        "date": ["date '0001-01-01'"],
        "time": ["time '23:59:59.000001'"],
        "instant": ["timestamptz '2024-03-10 08:00:00.000001+05:45'"],
        "binary": [r"'\x00\xff'::blob"],
    }
    tests = [f"same_{name}({it}) = {it}" for name, values in same.items() for it in values]
    text = " a\r\n]]>\r<&\U0001f438 "
    found = rows(session, f"select repeated(?, 1), repeated('a', 0), repeated('a', -1), {', '.join(tests)}", [text])
    assert found == [(text, "", None, *[True] * len(tests))]


def test_a_value_that_would_change_fails_the_query(session):
    with pytest.raises(ValueDoesNotFit, match=r"twice\('2.5'\) .* not a whole number"):
        rows(session, "select twice(2.5)")
    with pytest.raises(ValueDoesNotFit, match=r"twice_as_text\(\) gives"):
        rows(session, "select twice(9223372036854775807)")
    assert rows(session, "select twice_as_text(9223372036854775807)") == [("18446744073709551614",)]


def test_a_fault_names_the_function_its_service_and_the_arguments(session, lab):
    with pytest.raises(SourceFailed, match=rf"picky\('13'\) of the service {lab.url}service failed: .*Unlucky"):
        rows(session, "select picky(x) from p")


def test_a_fault_does_not_have_a_pushed_down_query_make_its_calls_again(start, lab):
    with gds.connect(start(push_down=True).factory) as session:
        lab.calls.clear()
        with pytest.raises(SourceFailed, match="Unlucky"):
            rows(session, "select picky(twice(x) + 1) from p where x = 6")
        assert lab.calls == [6]


def test_the_limits_on_calls(start, lab):
    with gds.connect(start(function_calls=5, function_seconds=2).factory) as session:
        assert len(rows(session, "select twice(x % 5) from p")) == 5000
        with pytest.raises(LimitExceeded, match=rf"twice\('5'\) of the service {lab.url}.*limits.function_calls"):
            rows(session, "select twice(x % 6) from p")
        with pytest.raises(TimeLimitExceeded, match=r"stall\('1'\) .* 2 s \(limits.function_seconds\)"):
            rows(session, "select stall(1)")


def test_the_reading_of_a_wsdl_waits_for_a_place(start):
    site = start(decoder_processes=1, queue_seconds=0.2)
    places = site.site.container.quotas.semaphore("decoder_processes")
    with gds.connect(site.factory) as session:
        with places.held("another", Cancellation()), pytest.raises(SiteBusy, match="decoder_processes"):
            rows(session, "select twice(1)")
        assert rows(session, "select twice(1)") == [(2,)]


def test_the_end_of_a_session_interrupts_its_calls(site, lab):
    lab.calls.clear()
    with ThreadPoolExecutor() as threads:
        with gds.connect(site.factory) as session:
            asked = threads.submit(rows, session, "select stall(x) from p")
            eventually(lambda: len(lab.calls) == 8)
        assert isinstance(asked.exception(10), GdsError)
    eventually(lambda: not any(it.name.startswith("function") for it in threading.enumerate()), 5)
    assert len(lab.calls) == 8


def test_a_session_reads_a_wsdl_once_and_only_when_it_must(session, lab):
    lab.seen.clear()
    assert rows(session, "select count(*) from t") == [(700,)]
    assert lab.seen == []
    assert rows(session, "select twice(1)") == [(2,)]
    (listed,) = session.service_data("functions")
    assert "twice(n bigint) returns bigint" in [it.text for it in listed]
    assert [method for method, _ in lab.seen] == ["GET", "POST"]


def test_a_bare_table_name_is_never_guessed(session, start):
    with pytest.raises(SqlError, match=r"a\.twin or b\.twin"):
        rows(session, "select * from twin")
    with gds.connect(start(["gone"]).factory) as other, pytest.raises(SourceFailed, match="/gone"):
        rows(other, "select * from t")
