"""People's files, through `gds load` and its Python twin, into each database."""

import gzip
import subprocess
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gds.errors import BadInput, ValueDoesNotFit
from tests.formats.workbooks import workbook
from tests.servers.process import GDS

pytestmark = pytest.mark.slow

FROGS = "create table frogs (id integer primary key, name text, mass numeric(8,2), seen date, calls boolean)"
HEADER = ["id", "name", "mass", "seen", "calls"]
CLEAN = "id,name,mass,seen,calls\n1,Zoë,1234.25,2024-03-04,true\n2,007,,2024-12-25,false\n"
ROWS = [(1, "Zoë", 1234.25, "2024-03-04", True), (2, "007", None, "2024-12-25", False)]
TYPED = [(*row[:3], date.fromisoformat(row[3]), row[4]) for row in ROWS]
GERMAN = (
    "Frösche;;;;\r\n;;;;\r\nName ;ID;Mass;Seen;Calls\r\nZoë;1;1.234,25;04.03.2024;TRUE\r\n007;2;;25.12.2024;FALSE\r\n"
)
AMERICAN = 'id\tname\tmass\tseen\tcalls\r\n1\tZoë\t"1,234.25"\t3/4/2024\tTRUE\r\n\r\n2\t007\t\t12/25/2024\tFALSE\r\n'
FILES = {
    "clean.csv": CLEAN.encode(),
    "german.CSV": GERMAN.encode("utf-8-sig"),
    "american.txt": AMERICAN.encode("utf-16"),
    "american.tsv": AMERICAN.encode(),
    "lines.jsonl": b'{"id":1,"name":"Zo\\u00eb","mass":1234.25,"seen":"2024-03-04","calls":true}\n'
    b'{"calls":false,"seen":"2024-12-25","name":"007","id":2}\n',
    "book.xlsx": workbook(["Frogs of the pond"], [], HEADER, TYPED[0], [], TYPED[1]),
}


def stored(database, table="frogs"):
    found = database.rows(f'select * from "{table}"')
    names = [it.name.lower().strip() for it in database.session.query(f'select * from "{table}" limit 0').columns]
    rows = ([row[names.index(name)] for name in HEADER] for row in found)
    return sorted((n, name, mass and float(mass), str(seen), bool(calls)) for n, name, mass, seen, calls in rows)


def load(database, *arguments, **options):
    command = [*GDS, "load", database.site.factory, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def test_each_file_loads_like_the_clean_one_into_a_table_or_a_new_one(publish, system, tmp_path):
    database = publish(system, FROGS)
    for name, data in FILES.items():
        (tmp_path / name).write_bytes(data)
    pq.write_table(pa.table(list(zip(*TYPED, strict=True)), names=HEADER), tmp_path / "really parquet.csv")
    for index, name in enumerate([*FILES, "really parquet.csv"]):
        assert database.session.load("frogs", tmp_path / name, mode="replace") == 2
        assert database.session.load(f"new{index}", tmp_path / name, create=True) == 2
        assert stored(database) == stored(database, f"new{index}") == ROWS, name


def test_compressed_files_load(publish, tmp_path):
    database = publish("sqlite", FROGS)
    for name in ("german.CSV", "book.xlsx"):
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(FILES[name]))
        assert database.session.load("frogs", tmp_path / f"{name}.gz", mode="replace") == 2
        assert stored(database) == ROWS


def test_a_refusal_names_what_the_person_sees_and_changes_nothing(publish, system, tmp_path):
    database = publish(system, FROGS)
    refusals = {
        "a.csv": (GERMAN.replace(";2;;", ";2;1,005;").encode(), r"Row 2 \(line 5\), column 'mass'.*rounded"),
        "b.csv": (CLEAN.replace("2024-12-25", "45651").encode(), r"Row 2 \(line 3\), column 'seen'"),
        "c.xlsx": (workbook(["Pond"], [], HEADER, TYPED[0], [2, "b", "big"]), "Row 5 of sheet 'Frogs', column 'mass'"),
        "d.csv": (CLEAN.encode()[:-10], "Line 3 has 4 fields"),
    }
    for name, (data, message) in refusals.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises((ValueDoesNotFit, BadInput), match=message):
            database.session.load("frogs", tmp_path / name)
    assert database.rows("select * from frogs") == []


def test_the_command_names_the_flag_that_settles_a_file_and_takes_it(publish, tmp_path):
    database, file = publish("sqlite", FROGS), tmp_path / "frogs.csv"
    file.write_bytes("id,name,mass,seen,calls\n1,Zoë,1234.25,3/4/2024,yes\n".encode("cp1252"))
    flags = []
    for flag, value in (("--encoding", "windows-1252"), ("--date-order", "mdy")):
        refused = load(database, "frogs", file, *flags)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert flag in refused.stderr
        flags += [flag, value]
    assert load(database, "frogs", file, *flags).stdout == "1\n"
    assert stored(database) == ROWS[:1]


def test_the_command_passes_on_every_option(publish):
    database = publish("postgresql")
    flags = "--create --key id --request-id once --delimiter : --header-row 2 --decimal-mark , --null-text NA "
    flags += "--as-text code --empty-rows skip --format csv"
    for _ in range(2):
        done = load(database, "t", "-", *flags.split(), input="a:b:c\nid:x:code\n1:1.234:5\n::\n2:NA:6\n")
        assert (done.stdout, done.stderr) == ("2\n", "")
    database.session.update("alter table t add at timestamptz")
    flags = ["--mode", "upsert", "--time-zone", "Asia/Tokyo"]
    assert load(database, "t", "-", *flags, input="id,at\n2,1970-01-01 09:00\n").stdout == "1\n"
    assert database.rows("select id, x, code, extract(epoch from at) from t order by id") == [
        (1, 1234, "5", None),
        (2, None, "6", 0),
    ]


def test_the_command_applies_changes(publish):
    database = publish(
        "sqlite", "create table t (id integer primary key, s text); insert into t values (1, 'a'), (2, 'b')"
    )
    done = load(database, "t", "-", "--mode", "changes", input="gds_change,id,s\ndelete,1,\nupdate,2,B\ninsert,3,c\n")
    assert (done.stdout, done.stderr) == ("3\n", "")
    assert database.rows("select * from t order by id") == [(2, "B"), (3, "c")]


def test_the_command_picks_a_sheet_and_names_a_file_that_it_cannot_use(publish, tmp_path):
    database = publish("sqlite", FROGS)
    (tmp_path / "book.xlsx").write_bytes(workbook(HEADER, Data=[HEADER, *TYPED]))
    assert load(database, "frogs", tmp_path / "book.xlsx", "--sheet", "Data").stdout == "2\n"
    assert load(database, "frogs", "none.csv").stderr == "Error: none.csv: No such file or directory.\n"
    assert "--format" in load(database, "frogs", __file__).stderr


def test_a_word_for_a_missing_number_gets_the_option_that_settles_it(publish, tmp_path):
    database = publish("sqlite", "create table masses (id integer, mass numeric(8,2))")
    (file := tmp_path / "r.csv").write_text("id,mass\n1,?\n")
    with pytest.raises(ValueDoesNotFit, match="--null-text"):
        database.session.load("masses", file)
    assert database.session.load("masses", file, null_text="?") == 1
