"""Our WebRowSet, as the JDK and the published schema see it."""

import base64
import subprocess
from pathlib import Path

import pytest
from lxml import etree

import gds
from tests import calls
from tests.formats import awkward
from tests.servers.programs import program

pytestmark = pytest.mark.slow


@pytest.fixture
def read_by_jdk(tmp_path):
    program("javac", "default-jdk-headless")
    java = [program("java", "default-jdk-headless"), "-Duser.timezone=UTC", Path(__file__).with_name("ReadRowSet.java")]

    def read(data):
        (tmp_path / "rows.xml").write_bytes(data)
        printed = subprocess.run([*java, tmp_path / "rows.xml"], check=True, capture_output=True, text=True).stdout
        return [
            [None if it == "-" else base64.b64decode(it).decode() for it in line.split(",")[:-1]]
            for line in printed.splitlines()
        ]

    return read


def all_cases(start_site, url, cases):
    sql = "select " + ", ".join(f"{case.sql} as c{index}" for index, case in enumerate(cases))
    handle = calls.create(start_site(url).factory)
    return calls.payload(calls.perform(handle, calls.query(sql, output="webRowSetStream")), "rows")


@pytest.fixture
def from_postgresql(start_site, postgres):
    url = postgres.url(postgres.create_database("create type mood as enum ('glad')"))
    return all_cases(start_site, url, awkward.POSTGRESQL)


def test_the_jdk_loads_every_awkward_postgresql_value(read_by_jdk, from_postgresql):
    labels, row = read_by_jdk(from_postgresql)
    assert labels == [f"c{index}" for index in range(len(awkward.POSTGRESQL))]
    read = {case.sql: value for case, value in zip(awkward.POSTGRESQL, row, strict=True)}
    as_java_prints_them = {
        "0.00000004::numeric(12,10)": "4.00E-8",
        "0.00000004::numeric": "4E-8",
        "5e-324::float8": "4.9E-324",
        "'-0'::float8": "-0.0",
        "date '1969-12-31'": "1969-12-31",
        "date '1500-03-01'": "1500-03-01",
        "'0044-03-15 BC'::date": "0044-03-15",
        "date '12345-01-01'": read["date '12345-01-01'"][:-10] + "2345-01-01",
        "time '12:34:56.789'": "12:34:56",
        "'24:00'::time": "00:00:00",
        "timestamptz '2024-03-10 08:00+05:45'": "2024-03-10 02:15:00.0",
        "timestamp '1969-12-31 23:59:59.999999'": "1969-12-31 23:59:59.999",
    }
    assert read == {case.sql: case.cell[0] for case in awkward.POSTGRESQL} | as_java_prints_them


def test_the_jdk_loads_every_awkward_sqlite_value(read_by_jdk, start_site, sample):
    _, row = read_by_jdk(all_cases(start_site, sample["url"], awkward.SQLITE))
    assert row == [case.cell[0] for case in awkward.SQLITE]


def test_the_jdk_loads_a_column_whose_type_changes_late(read_by_jdk, site):
    sql = """with recursive n(i) as (select 1 union all select i + 1 from n where i < 1700)
             select case i when 1699 then 'n/a' when 1700 then x'00' else i end, hex(zeroblob(500)) from n"""
    with gds.connect(site.factory) as session:
        rows = read_by_jdk(b"".join(session.export(sql, format="webrowset")))
    assert [row[0] for row in rows[-3:]] == ["1698", None, None]


def test_it_is_valid_by_the_published_schema(standards, from_postgresql):
    schema = etree.XMLSchema(file=str(standards / "ws-dair/types/webrowset-jdbc150.xsd"))
    assert schema.validate(etree.fromstring(from_postgresql)), schema.error_log
