"""TPC-H's tables at three sites, and the same rows in one local database."""

import csv
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import psycopg2
import pytest

MONEY = "decimal(15, 2)"
# Each table's site, its primary key and its columns. SQLite, which has no decimals or dates, gets those that need none.
TABLES = {
    "region": ("lite", "r_regionkey", "r_regionkey integer, r_name char(25), r_comment varchar(152)"),
    "nation": (
        "lite",
        "n_nationkey",
        "n_nationkey integer, n_name char(25), n_regionkey integer, n_comment varchar(152)",
    ),
    "part": (
        "lite",
        "p_partkey",
        f"""p_partkey integer, p_name varchar(55), p_mfgr char(25), p_brand char(10), p_type varchar(25),
            p_size integer, p_container char(10), p_retailprice {MONEY}, p_comment varchar(23)""",
    ),
    "supplier": (
        "pg",
        "s_suppkey",
        f"""s_suppkey integer, s_name varchar(25), s_address varchar(40), s_nationkey integer, s_phone char(15),
            s_acctbal {MONEY}, s_comment varchar(101)""",
    ),
    "partsupp": (
        "maria",
        "ps_partkey, ps_suppkey",
        f"ps_partkey integer, ps_suppkey integer, ps_availqty integer, ps_supplycost {MONEY}, ps_comment varchar(199)",
    ),
    "customer": (
        "maria",
        "c_custkey",
        f"""c_custkey integer, c_name varchar(25), c_address varchar(40), c_nationkey integer, c_phone char(15),
            c_acctbal {MONEY}, c_mktsegment char(10), c_comment varchar(117)""",
    ),
    "orders": (
        "maria",
        "o_orderkey",
        f"""o_orderkey integer, o_custkey integer, o_orderstatus char(1), o_totalprice {MONEY}, o_orderdate date,
            o_orderpriority char(15), o_clerk char(15), o_shippriority integer, o_comment varchar(79)""",
    ),
    "lineitem": (
        "pg",
        "l_orderkey, l_linenumber",
        f"""l_orderkey integer, l_partkey integer, l_suppkey integer, l_linenumber integer, l_quantity {MONEY},
            l_extendedprice {MONEY}, l_discount {MONEY}, l_tax {MONEY}, l_returnflag char(1), l_linestatus char(1),
            l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct char(25), l_shipmode varchar(10),
            l_comment varchar(44)""",
    ),
}
QUERIES = {
    int(number): sql
    for number, sql in re.findall(r"^-- (\d+)\n(.*?);", Path(__file__).with_suffix(".sql").read_text(), re.M | re.S)
}


def federated(number, schema=""):
    """`schema` ends with a dot."""
    return QUERIES[number].format_map({name: f"{site}.{schema}{name}" for name, (site, _, _) in TABLES.items()})


@dataclass
class Tpch:
    # By the name that a federation must give each site.
    urls: dict[str, str]
    local: duckdb.DuckDBPyConnection

    def expected(self, number):
        """Doubles may differ in their last digits, with the order of a sum."""
        rows = self.local.execute(QUERIES[number].format_map({name: name for name in TABLES})).fetchall()
        assert rows and None not in rows[0], f"Query {number} has no result at this scale."
        return [tuple(pytest.approx(it, rel=1e-12) if isinstance(it, float) else it for it in row) for row in rows]


@contextmanager
def loaded(scale, folder, postgres, mariadb=None):
    """Every query has a result at the scales 0.01 and 0.1. Without MariaDB, all three sites have PostgreSQL."""
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "--scale-factor", str(scale), "--output-dir", folder], check=True, capture_output=True)
    at_postgres = {site: postgres.create_database() for site in (["pg"] if mariadb else ["pg", "maria", "lite"])}
    urls = {site: postgres.url(database) for site, database in at_postgres.items()}
    if mariadb:
        at_mariadb = mariadb.create_database()
        urls |= {"maria": mariadb.url(at_mariadb), "lite": f"sqlite:///{folder / 'tpch.db'}"}
    with duckdb.connect(config={"threads": 1}) as local:
        for name, (site, key, columns) in TABLES.items():
            file = folder / f"{name}.tbl"
            file.write_bytes(file.read_bytes().replace(b"|\n", b"\n"))
            local.execute(f"create table {name} ({columns}); copy {name} from '{file}' (delimiter '|', header false)")
            create = f"create table {name} ({columns}, primary key ({key}))"
            if site in at_postgres:
                _into_postgres(postgres.url(at_postgres[site], "postgres"), create, name, file)
            elif site == "maria":
                # The server reads files only in its own folder.
                (own := mariadb.folder / f"{at_mariadb}_{file.name}").write_bytes(file.read_bytes())
                load = f"load data infile '{own}' into table {name} fields terminated by '|'"
                mariadb.execute(f"{create}; {load}", at_mariadb)
                own.unlink()
            else:
                _into_sqlite(folder / "tpch.db", create, name, file)
            file.unlink()
        yield Tpch(urls, local)


def _into_postgres(url, create, name, file):
    with closing(psycopg2.connect(url)) as connection, connection, file.open("rb") as rows:
        cursor = connection.cursor()
        cursor.execute(f"{create}; grant select on {name} to reader")
        cursor.copy_expert(f"copy {name} from stdin (delimiter '|', freeze)", rows)
        cursor.execute(f"analyze {name}")


def _into_sqlite(path, create, name, file):
    rows = list(csv.reader(file.read_text().splitlines(), delimiter="|"))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(create)
        connection.executemany(f"insert into {name} values ({', '.join('?' * len(rows[0]))})", rows)
