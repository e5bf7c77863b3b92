"""Procedures, and parameters of the types that SQLite lacks."""

import pytest

from tests.results.keeping import files_of
from tests.writing.conftest import make_database  # noqa: F401
from tests.wsdair.dair import DATA, response_to, rows, sql, texts

ROUTINES = {
    "postgresql": """
        create procedure put(v numeric) language sql as 'insert into t values (v)';
        create procedure facts(step int, inout n int, out nothing text, out word text) language plpgsql as
            $$ begin n := n + step; word := 'é'; end $$;
        create function twice(n int) returns int language sql as 'select 2 * n';""",
    "mariadb": """
        create procedure put(v decimal(30, 2)) insert into t values (v);
        create procedure facts(step int, inout n int, out nothing text, out word text charset utf8mb4)
            set n = n + step, word = 'é'""",
}


@pytest.mark.parametrize("system", ROUTINES)
def test_a_call_gives_its_count_or_its_parameters(system, make_database, start_site, connect):  # noqa: F811
    database = make_database(system, f"create table t (n decimal(30, 2)); {ROUTINES[system]}")
    site = start_site(resources={"data": database.settings})
    dair, exact = connect(site.url), "1234567890123456789012.10"
    assert len(texts(dair.SQLExecute(DATA, **sql("{call put(?)}", ("DECIMAL", exact))), "SQLUpdateCount")) == 1
    later = sql("select n from t where date '2020-01-01' < ?", ("DATE", "2020-01-02"))
    assert rows(dair.SQLExecute(DATA, **later)) == [(exact,)]

    call = ("call facts(?, ?, ?, ?)", ("INTEGER", "2"), ("INTEGER", "5", "INOUT"), *[("VARCHAR", "", "OUT")] * 2)
    reply = dair.SQLExecute(DATA, **sql(*call))
    assert (rows(reply), texts(reply, "index"), texts(reply, "value")) == ([("7", None, "é")], ["2", "4"], ["7", "é"])
    assert not files_of(site)
    assert texts(dair.GetSQLOutputParameter(response_to(dair, *call), Position=1), "value") == ["é"]
    if system == "postgresql":
        response = response_to(dair, "{? = call twice(?)}", ("INTEGER", "", "OUT"), ("INTEGER", "21"))
        assert texts(dair.GetSQLReturnValue(response), "ReturnValue") == ["42"]
        assert texts(dair.GetSQLResponseItem(response, Position=1), "SQLReturnValue") == ["42"]
