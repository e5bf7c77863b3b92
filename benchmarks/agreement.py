"""Checks that two sides gave the same rows, without the product's own readers."""

import base64
import csv
import filecmp
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
from lxml import etree

from benchmarks.measuring import Disagreement
from benchmarks.stage import Stage

_MILLISECONDS = "(extract(epoch from {}) * 1000)::bigint"
_AS_THE_JDK_SPELLS = {"date": _MILLISECONDS, "timestamp without time zone": _MILLISECONDS, "boolean": "{}::text"}


def result_in(reply: Path) -> bytes:
    """The first result in a SOAP reply, which must be whole."""
    response = etree.parse(reply, etree.XMLParser(huge_tree=True)).find(".//{*}gridDataServiceResponse")
    if response[-1].get("status") != "COMPLETED":
        raise Disagreement("The reply is not whole.")
    return base64.b64decode(response[0].text) if response[0].get("encoding") else response[0].text.encode()


def same_bytes(ours: Path, peers: Path) -> None:
    if not ours.stat().st_size or not filecmp.cmp(ours, peers, shallow=False):
        raise Disagreement(f"The outputs differ: {ours.stat().st_size} and {peers.stat().st_size} bytes.")


def same_rows(ours: Iterable[Sequence[str]], peers: Iterable[Sequence[str]]) -> None:
    """Programs spell a double in more than one way, so numbers that differ as text are compared as numbers."""
    own = None
    for own, other in zip_longest(ours, peers, fillvalue=()):
        if own != other and (len(own) != len(other) or not all(map(_same_value, own, other))):
            raise Disagreement(f"The outputs differ: {own!r:.300} and {other!r:.300}")
    if own is None:
        raise Disagreement("There are no rows.")


def same_table(ours: pa.Table, copied: Path) -> None:
    """Typed rows against COPY's CSV, with its header."""
    types = pyarrow.csv.ConvertOptions(
        column_types=ours.schema, strings_can_be_null=True, true_values=["t"], false_values=["f"]
    )
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    if not ours.num_rows or not ours.equals(pyarrow.csv.read_csv(copied, None, parsing, types)):
        raise Disagreement("The table differs from the database's export.")


def csv_rows(path: Path) -> Iterator[list[str]]:
    with path.open(newline="") as file:
        yield from csv.reader(file)


def xml_rows(path: Path, tag: str = "currentRow") -> Iterator[list[str]]:
    for _, row in etree.iterparse(path, tag=f"{{*}}{tag}", huge_tree=True):
        yield [cell.text or "" for cell in row]
        row.getparent().remove(row)


def rowset_rows(stage: Stage, shape: str, limit: int | None = None) -> Iterator[list[str]]:
    """What a WebRowSet of the table must hold, as the database works it out."""
    database = stage.database(shape)
    listed = stage.columns(shape)
    spelled = ", ".join(_AS_THE_JDK_SPELLS.get(kind, "{}").format(name) for name, kind in listed)
    command = [*stage.psql(database), "-c", "set max_parallel_workers_per_gather = 0"]
    command += ["-c", f"copy (select {spelled} from bench limit {limit or 'all'}) to stdout (format csv)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as copy:
        yield from csv.reader(copy.stdout)


def _same_value(own: str, other: str) -> bool:
    if own == other:
        return True
    try:
        # Only a double can have two spellings of different worth, and they are not whole numbers.
        return Decimal(own) == Decimal(other) or ("." in own and "." in other and float(own) == float(other))
    except ArithmeticError:
        return False
