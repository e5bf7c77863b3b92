"""What sources are asked to compute, and that the result has the names, types and text that the engine would give."""

import pytest

import gds
from gds.errors import SqlError, ValueDoesNotFit

pytestmark = pytest.mark.slow

TABLES = """
    create table field (id integer primary key, name varchar(9));
    insert into field values (0, 'a'), (1, 'A'), (2, 'b ');
    create table star (id integer primary key, field integer, mag double precision, label varchar(9),
                       "p?" decimal(9, 2), seen date);
    insert into star values {};
    create table odd (id integer primary key, big bigint, v {});
    insert into odd values (1, 9223372036854775807, {}), (2, 1, {});
"""
STARS = ", ".join(f"({n}, {n % 3}, {n / 4}, '{'Jj'[n % 2]}{n}', {n}.25, '202{n % 2}-03-01')" for n in range(200))
# Latin-1, and a form of é that is too long.
BROKEN = """create table word (id integer, w text);
    insert into word values (1, 'café'), (2, cast(x'636166e9b0' as text)), (3, cast(x'636166e083a9' as text));"""
SOURCES = ("pg", "maria", "lite")


@pytest.fixture(scope="module")
def sessions(start_module_site, postgres, mariadb, make_sqlite):
    grant = "grant select on all tables in schema public to reader"
    zero_dates = "set sql_mode = 'ANSI_QUOTES';" + TABLES.format(STARS, "date", "'2020-01-01'", "'0000-00-00'")
    urls = {
        "pg": postgres.url(postgres.create_database(TABLES.format(STARS, "decimal(5, 2)", 1, "'NaN'") + grant)),
        "maria": mariadb.url(mariadb.create_database(zero_dates)),
        "lite": f"sqlite:///{make_sqlite(TABLES.format(STARS, 'integer', 1, repr('n/a')) + BROKEN)}",
    }
    far = start_module_site(resources={name: {"url": url} for name, url in urls.items()})
    factories = {name: far.factory_of(name) for name in urls}
    site = start_module_site(
        resources={"on": {"federates": factories}, "off": {"federates": factories, "push_down": False}},
        remotes={"far": {"url": far.url}},
    )
    with gds.connect(site.factory_of("on")) as on, gds.connect(site.factory_of("off")) as off:
        yield on, off


def _answer(session, sql):
    rows = session.query(sql).as_text()
    return list(rows.columns), [row for batch in rows.batches for row in zip(*batch.to_pydict().values(), strict=True)]


def _steps(session, sql):
    *steps, result = session.query(f"explain {sql}").table().to_pylist()
    return [it for it in steps if it["step"] == "fetch"], result


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("sql", "moved", "streams"),
    [
        ("select count(*) from $.star", 1, True),
        ("select field, count(*), sum(mag), avg(id), max(label) from $.star group by field order by 1", 3, True),
        ("select * from $.star order by id desc limit 10", 10, True),
        ('select id from $.star where mag > 1 and "p?" < 9.5 order by id limit 2 offset 1', 2, True),
        ("select label from $.star where label like 'J1_' order by label", 5, True),
        ("select distinct year(seen), field from $.star where label > 'a' order by all", 3, True),
        ("select field, sum(id * 2) s from $.star group by 1 having count(*) > 66 order by s desc limit 1", 1, True),
        ("select name, min(seen) from $.star s join $.field f on f.id = s.field group by 1 order by 1", 3, True),
        ("select name from $.field f where exists (select 1 from $.star s where s.id = f.id + 0 and s.id = f.id "
         "and mag > 0.3)", 1, True),
        ("select round(avg(id), 1), count(distinct label) + 1 from $.star where label < 'a'", 1, False),
        ("select year(seen) + 1, sum(id) from $.star group by seen order by 1", 2, False),
        ("select date_trunc('month', seen), count(*) from $.star group by 1 order by 1", 2, None),
        ("select s.seen::date as d, count(*) + 1 from $.star s where seen::date > '2020-12-31' group by 1", 1, False),
        ("select field, count(*) filter (where mag > 9) as n, count(*) from $.star group by 1 order by 1", 3, False),
        ("select upper(label) from $.star order by mag desc limit 3", 3, False),
        ("select upper(name), s.id from $.star s join $.field f on f.id = s.field order by 2 limit 4", 4, False),
        ("select lower(name), count(*) from $.star join $.field using (id) group by 1 order by 1", 3, False),
    ],
)  # fmt: skip
def test_a_source_sends_only_about_the_result(sessions, source, sql, moved, streams):
    on, off = sessions
    sql = sql.replace("$", source)
    (fetch,), result = _steps(on, sql)
    # MariaDB writes a timestamp in another way.
    streams = source != "maria" if streams is None else streams
    assert (fetch["state"], fetch["rows"], result["source"] == "none") == ("completed", moved, streams)
    assert _answer(on, sql) == _answer(off, sql)


@pytest.mark.parametrize(
    ("sql", "moved"),
    [
        (
            'select name, sum("p?" * 2), avg("p?") from pg.star join lite.field f on f.id=field group by 1 order by 1',
            3,
        ),
        ("select s.id, name from maria.star s left join pg.field f on f.id = field order by mag desc limit 5", 5),
        ("select id from pg.field where id in (select field from lite.star where label like '%7') order by 1", 3),
    ],
)
def test_a_table_below_a_join_sends_partial_aggregates_or_its_top_rows(sessions, sql, moved):
    on, off = sessions
    assert [it["rows"] for it in _steps(on, sql)[0] if it["table"].endswith("star")] == [moved]
    assert _answer(on, sql) == _answer(off, sql)


@pytest.mark.parametrize("source", SOURCES)
def test_a_value_that_the_engine_would_refuse_is_still_refused(sessions, source):
    on, _ = sessions
    for sql in ("select min(v) from $.odd", "select id from $.odd order by v limit 1"):
        with pytest.raises(ValueDoesNotFit, match=f"'v' of {source}.odd"):
            list(on.query(sql.replace("$", source)))
    with pytest.raises(SqlError, match=r"(?i)overflow"):
        list(on.query(f"select count(*) from {source}.odd where big + id < 0"))
    assert list(on.query(f"select count(v), sum(big) from {source}.odd")) == [(2, 2**63)]


def test_sqlites_text_that_is_not_utf8_is_never_taken_for_other_text(sessions):
    on, _ = sessions
    for sql in (
        "select max(w) from lite.word",
        "select distinct w from lite.word",
        "select count(*) from lite.word where id < 3 and w like 'caf_'",
        "select count(*) from lite.word where w like '%é'",
        "select count(*) from lite.word where substring(w, 5, 1) = ''",
    ):
        with pytest.raises(ValueDoesNotFit, match="not UTF-8"):
            pytest.fail(f"{sql} gives {list(on.query(sql))}")
    assert list(on.query("select count(*) from lite.word where w = 'café'")) == [(1,)]
    (fetch,), _ = _steps(on, "select count(*) from lite.word where id = 1 and w like '%é'")
    assert (fetch["state"], fetch["rows"]) == ("completed", 1)


def test_a_query_that_would_take_long_to_translate_is_left_to_the_engine(sessions):
    on, off = sessions
    sql = f"select field, sum({' + '.join(['id'] * 50)}) from pg.star group by 1 order by {', '.join('2' * 1500)}"
    assert "too complex" in _steps(on, sql)[1]["note"]
    assert _answer(on, sql) == _answer(off, sql)


def test_explain_says_why_the_engine_was_needed(sessions):
    on, _ = sessions
    assert "UPPER(label)" in _steps(on, "select count(*) from pg.star where upper(label) = 'J1'")[1]["note"]
    by_week = "select date_trunc('week', seen), count(*) from pg.star group by 1"
    assert "groups by the columns of DATE_TRUNC" in _steps(on, by_week)[1]["note"]
    fetches, result = _steps(on, "select sum(big) from lite.odd")
    assert [it["state"] for it in fetches] == ["failed", "completed"]
    assert "exact statement failed" in result["note"]
