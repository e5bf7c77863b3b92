"""What the tests of writing to MariaDB and MySQL share."""

import io

TABLE = "create table t (id int primary key, name varchar(9) unique); insert into t values (1, 'one');"
AS_MADE = [(1, "one")]


def csv(text):
    return io.BytesIO(text.encode())


def tables(db):
    return [name for (name,) in db.rows("show tables")]


def database_of(db):
    return db.settings["url"].rpartition("/")[2]
