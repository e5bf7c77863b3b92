"""Parameters of the types that programs have at hand."""

import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

import gds
from gds.errors import BadDocument
from tests.servers.spark import spark_python
from tests.writing.conftest import make_database, publish, system  # noqa: F401

TABLE = "create table t (id integer, s text); insert into t values (1, 'a'), (2, 'b'), (3, '?'), (null, 'n')"


def test_a_list_stands_for_the_values_of_in(publish, system):  # noqa: F811
    session = publish(system, TABLE).session

    def found(condition, *params):
        return "".join(sorted(s for (s,) in session.query(f"select s from t where {condition}", params)))

    assert found("s <> '?' and id in (?) and id > ?", [1, 2, 3], 1) == "b"
    assert found("s in (?) or id IN ( ? )", ("a", "?"), {2}) == "?ab"
    assert found("id not in (?)", range(2, 4)) == "a"
    assert found("id in (?)", [None, 1]) == "a"
    assert found("id in (?) or s = 'a'", []) == "a"
    assert found("id not in (?) and s <> ?", [], "a") == found("not id in (?) and s <> 'a'", []) == "?bn"
    assert session.update("delete from t where id in (?)", [[1, 2]]) == 2
    with pytest.raises(BadDocument, match=r"Parameter 1 is a list.*IN \(\?\)"):
        found("id = ?", [1])


def test_a_list_reaches_a_federation(publish):  # noqa: F811
    with gds.connect({"a": publish("sqlite", TABLE).site.factory}) as session:
        assert list(session.query("select s from a.t where id in (?) and id not in (?)", [[2, 7], []])) == [("b",)]


@pytest.mark.parametrize(("system", "sql_type"), [("postgresql", "interval"), ("mariadb", "time(6)")])
def test_a_timedelta_is_a_duration(publish, system, sql_type):  # noqa: F811
    database = publish(system, f"create table t (n integer, d {sql_type})")
    durations = [timedelta(days=2, seconds=1, microseconds=50), timedelta(microseconds=-1), timedelta()]
    for row in enumerate(durations):
        database.session.update("insert into t values (?, ?)", row)
    assert [it for (it,) in database.rows("select d from t order by n")] == durations
    assert list(database.session.query("select n from t where d > ?", [timedelta(hours=48)])) == [(0,)]


def test_numpy_and_pandas_values_are_parameters(start_site, empty_postgres_url):
    script = """
import sys, gds, numpy as np, pandas as pd
cases = [
    ("? = 9007199254740993", np.int64(9007199254740993)),
    ("? = 18446744073709551615", np.uint64(2**64 - 1)),
    ("? = 0.1::real", np.float32(0.1)),
    ("?", np.bool_(True)),
    ("? = 'a'", np.str_("a")),
    ("? = date '2024-03-04'", np.datetime64("2024-03-04")),
    ("? = timestamp '2024-03-04 01:02:03.000004'", np.datetime64("2024-03-04T01:02:03.000004", "ns")),
    ("? = timestamptz '2024-03-04 00:00Z'", pd.Timestamp("2024-03-04 01:00", tz="Europe/Paris")),
    ("? = interval '25 hours'", np.timedelta64(25 * 3600 * 10**9, "ns")),
    ("? = interval '-90 minutes'", pd.Timedelta(minutes=-90)),
    *(("?::date is null", it) for it in (pd.NA, pd.NaT, np.datetime64("NaT", "s"))),
    *(("2 in (?)", it) for it in (np.array([1, 2]), pd.Series([1, 2], index=[5, 6]), pd.Series([2, 2]).unique())),
]
with gds.connect(sys.argv[1]) as session:
    print([sql for sql, value in cases if list(session.query(f"select {sql}", [value])) != [(True,)]])
    print(list(session.query("select ? - ?", np.array([5, 3]))))
    for value in (np.datetime64(1, "ns"), pd.Timestamp(1), pd.Timedelta(1), np.timedelta64(1, "M"), pd.DataFrame()):
        try:
            session.query("select ?", [value])
        except (TypeError, ValueError) as error:
            print(str(error)[:11])
"""
    command = [spark_python(), "-c", script, start_site(empty_postgres_url).factory]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[]", "[(2,)]", *["Parameter 1"] * 5], done.stderr


def test_a_stored_request_takes_null(session):
    session.perform("""
        <gridDataServicePerform xmlns="http://ogsadai.org.uk/namespaces/2003/07/gds/types">
          <request name="r">
            <parameter name="p"/>
            <sqlQueryStatement name="q">
              <sqlParameter position="1" from="p"/><expression>select ? is null as v</expression>
              <csvStream name="rows"/>
            </sqlQueryStatement>
          </request>
        </gridDataServicePerform>""")
    for value, answer in ((None, b"v\n1\n"), ("", b"v\n0\n")):
        (document := gds.Document()).execute("r", {"p": value})
        assert session.perform(document) == {"rows": answer}
