"""A replace changes no table that its request has not named."""

import pytest

from gds.errors import SqlError
from tests.writing.test_postgresql_tables import load_query

CHAIN = """
    create table a (id int primary key);
    create table b (id int primary key, a int, foreign key (a) references a (id) on delete cascade);
    create table c (id int primary key, b int, foreign key (b) references b (id) on delete set null);
    create table d (c int, foreign key (c) references c (id) on delete cascade);
    insert into a values (1); insert into b values (1, 1); insert into c values (1, 1); insert into d values (1);
"""


def test_a_replace_must_name_the_tables_that_it_reaches_through_others(publish, system):
    db = publish(system, CHAIN)
    with pytest.raises(SqlError, match="would also change 'c'"):
        load_query(db, "select 2 id", "a", 'mode="replace"', "b")
    load_query(db, "select 2 id", "a", 'mode="replace"', "b", "c")
    assert db.rows("select * from a, c, d") == [(2, 1, None, 1)]


@pytest.mark.parametrize("system", ["postgresql", "mariadb", "mysql"])
def test_a_replace_of_a_view_does_not_cascade_from_its_table(publish, system):
    db = publish(system, f"{CHAIN} create view of_a as select * from a; create view of_d as select * from d")
    with pytest.raises(SqlError, match="also change"):
        load_query(db, "select 2 id", "of_a", 'mode="replace"')
    load_query(db, "select 1 c union all select 1", "of_d", 'mode="replace"')
    assert db.rows("select * from b, d") == [(1, 1, 1)] * 2
