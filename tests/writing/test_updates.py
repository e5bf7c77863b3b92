import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.errors import BadInput, BadSetting, NotAuthenticated, NotPermitted, SqlError, ValueDoesNotFit
from gds.resources.relational import RowRefused
from gds.resources.sql.statement import Statement
from tests import calls
from tests.calls import document, query
from tests.servers.programs import eventually
from tests.writing.documents import count, fed, update

TABLES = """create table t (id integer primary key, name varchar(20)); insert into t values (1, 'one'), (2, 'two');
            create table other (id integer primary key, name varchar(20));"""
AS_MADE = [(1, "one"), (2, "two")]


@pytest.fixture
def db(publish, system):
    return publish(system, TABLES)


def test_an_update_counts_the_rows_that_it_matched(db):
    assert db.session.update("insert into t values (?, ?)", [3, "a'\r\n]]>%s"]) == 1
    assert db.session.update("-- same\nupdate t set name = name where id < ?;", [3]) == 2
    assert db.session.update("delete from t where id = 9") == 0
    assert db.rows("select * from t order by id") == [*AS_MADE, (3, "a'\r\n]]>%s")]


def test_the_count_is_one_result_under_the_activitys_name_if_no_output_is_named(db):
    response = calls.perform(db.session.handle, update("delete from t"))
    assert [(it.get("name"), it.text) for it in response] == [("u", count(2).decode()), (None, None)]


def test_a_requests_writes_commit_together_or_not_at_all(db):
    first = update("delete from t where id = 1", name="a")
    with pytest.raises(SqlError, match="activity 'b'"):
        db.session.perform(document(first, update("insert into t values (2, 'again')", name="b")))
    with pytest.raises(gds.GdsError, match="activity 'q'"):
        db.session.perform(document(first, query("select nothing_like_it from t")))
    assert db.rows("select * from t order by id") == AS_MADE


def test_a_count_does_not_hold_up_a_stream_that_comes_after_it(db):
    results = db.session.perform(document(update("delete from t"), query("select 1 as n"), calls.stream()))
    assert results == {"s": b"n\n1\n", "u": count(2)}


def test_a_query_sees_the_writes_before_it_and_not_those_after(db):
    results = db.session.perform(
        document(
            query("select count(*) as n from t", name="q1", to="before"),
            update("delete from t"),
            query("select count(*) as n from t", name="q2", to="after"),
            update("insert into t values (5, 'five')", name="again"),
        )
    )
    assert results == {"before": b"n\n2\n", "u": count(2), "after": b"n\n0\n", "again": count(1)}
    assert db.rows("select id from t") == [(5,)]


@pytest.mark.parametrize(
    "sql",
    [
        *("commit", "end", "begin", "rollback", "savepoint a", "set autocommit = 1", "pragma query_only = 0"),
        *("delete from t; commit", "do $$ begin commit; end $$", "alter role writer password 'x'", "vacuum", ""),
    ],
)
def test_a_callers_sql_cannot_commit(db, sql):
    with pytest.raises(SqlError):
        db.session.perform(document(update("delete from t", name="a"), update(sql)))
    assert db.rows("select * from t order by id") == AS_MADE


@pytest.mark.parametrize("sql", ["commit", "delete from t; commit", "release gds_query"])
def test_nor_can_it_when_our_parser_is_bypassed(make_database, system, open_url, sql):
    db = make_database(system, TABLES)
    writes = open_url(**db.settings).begin(Cancellation())
    writes.update(Statement(("delete from t where id = 1",)), [[]], Cancellation())
    with pytest.raises((RowRefused, gds.GdsError)):
        writes.update(Statement((sql,)), [[]], Cancellation())
    writes.abort()
    assert db.rows("select * from t order by id") == AS_MADE


def test_a_query_in_a_transaction_still_cannot_write(db):
    with pytest.raises(SqlError):
        db.session.perform(
            document(update("delete from other"), query("with gone as (delete from t returning id) select * from gone"))
        )
    assert db.rows("select * from t order by id") == AS_MADE


def test_tables_can_be_made_and_dropped(db):
    assert db.session.update("create table made (n integer)") == 0
    db.session.update("alter table made add column m integer not null default 1")
    db.session.update("create index made_n on made (n)")
    assert [len(it.columns) for it in db.session.schema() if it.name == "made"] == [2]
    db.session.update("drop table made")
    assert {it.name for it in db.session.schema()} == {"t", "other"}


@pytest.mark.parametrize(
    ("sql", "parameters"),
    [
        ("insert into other values ?", fed("rows")),
        ("INSERT INTO other (ID, name) VALUES (?)", fed("rows")),
        ("insert into other values (?, ?)", fed("rows", "rows")),
        ("insert into other select * from t where (id, name) = ?", fed("rows")),
        (
            "insert into other (name, id) values (?, ?)",
            '<sqlParameter position="2" from="rows"/><sqlParameter position="1" from="rows"/>',
        ),
    ],
)
def test_a_statement_runs_for_each_row_of_a_stream(db, sql, parameters):
    assert db.session.perform(document(query("select * from t"), update(sql, parameters))) == {"u": count(2)}
    assert db.rows("select * from other order by id") == AS_MADE


def test_written_and_streamed_parameters_mix(db):
    parameters = '<sqlParameter position="1">007</sqlParameter><sqlParameter position="2" from="rows"/>'
    db.session.perform(document(query("select id from t"), update("update t set name = ? where id = ?", parameters)))
    assert db.rows("select name from t") == [("007",), ("007",)]


@pytest.mark.parametrize("sql", ["insert into t values ?", "insert into t values (? + 0, ?)"])
def test_the_row_that_fails_is_named(db, sql):
    numbers = "with recursive n(i) as (select 3 union all select i + 1 from n where i < 900)"
    rows = query(f"{numbers} select case when i = 800 then 1 else i end, 'x' from n")
    with pytest.raises(SqlError, match="Row 798: "):
        db.session.perform(document(rows, update(sql, fed(*["rows"] * sql.count("?")))))
    assert db.rows("select * from t order by id") == AS_MADE


def test_a_plain_insert_of_a_stream_is_as_exact_as_a_load(publish, system):
    db = publish(system, "create table prices (price decimal(6, 2))")
    with pytest.raises(ValueDoesNotFit, match=r"Row 1, column 'price': the value '1\.005' would be rounded"):
        db.session.perform(document(query("select 1.005"), update("insert into prices values ?", fed("rows"))))


def test_a_stream_must_have_a_column_for_each_parameter(db):
    with pytest.raises(BadInput, match="3 column"):
        db.session.perform(
            document(query("select 1, 2, 3"), update("insert into t values (?, ?)", fed("rows", "rows")))
        )


def test_a_query_runs_for_each_row_of_a_stream(db):
    def names(ids):
        second = f"""<sqlQueryStatement name="each">{fed("rows")}
                     <expression>select name from t where id = ?</expression>
                     <csvStream name="names"/></sqlQueryStatement>"""
        return db.session.perform(document(query(ids), second))["names"]

    assert names("select 9 union all select 2 union all select 1") == b"name\ntwo\none\n"
    assert names("select id from other") == b"name\n"


def test_a_stored_requests_value_is_never_taken_for_rows(db):
    request = f"""<request name="r"><parameter name="v"/>{update("update t set name = ?", fed("v"))}</request>
                  <execute requestName="r"><withParameter name="v">PAR1</withParameter></execute>"""
    db.session.perform(document(request))
    assert db.rows("select distinct name from t") == [("PAR1",)]


@pytest.mark.parametrize(
    ("settings", "hint"), [({"write_url": None}, "set write_url"), ({"readers": ["anyone"]}, "may not write")]
)
def test_a_resource_is_read_only_until_its_owner_says_otherwise(publish, system, settings, hint):
    db = publish(system, TABLES, settings)
    with pytest.raises((NotPermitted, NotAuthenticated), match=hint):
        db.session.update("delete from t")
    with pytest.raises((NotPermitted, NotAuthenticated), match=hint), db.session.transaction():
        pass


def test_a_powerful_write_login_is_refused(start_site, postgres, empty_postgres_url):
    resource = {"url": empty_postgres_url, "write_url": empty_postgres_url.replace("reader", "postgres")}
    with pytest.raises(BadSetting, match=r"resources\.data\.write_url: The login 'postgres'"):
        start_site(resources={"data": resource})


def test_a_slow_update_ends_with_its_session_and_changes_nothing(publish, postgres):
    db = publish("postgresql", TABLES)
    slow = update("update t set name = pg_sleep(120)::text", name="slow")
    calls.perform(db.session.handle, update("delete from t where id = 1"), slow, calls.stream(source="slow"))
    at_work = "select count(*) from pg_stat_activity where usename = 'writer' and wait_event = 'PgSleep'"
    eventually(lambda: postgres.execute(at_work) == [(1,)])
    db.session.close()
    eventually(lambda: postgres.execute(at_work) == [(0,)])
    assert db.rows("select * from t order by id") == AS_MADE


def test_a_delivery_is_not_published_if_the_commit_fails(publish, gsi_gridftp):
    script = "create table t (id integer unique deferrable initially deferred)"
    db = publish("postgresql", script, remotes={"store": gsi_gridftp.remote})
    delivery = calls.to_gridftp(gsi_gridftp, "never/file.csv")
    with pytest.raises(SqlError, match="duplicate key"):
        db.session.perform(document(query("select 1"), delivery, update("insert into t values (1), (1)")))
    assert list((gsi_gridftp.folder / "never").iterdir()) == []
