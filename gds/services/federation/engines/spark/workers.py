"""What runs on Spark's workers: reading a scan's partitions, and calling web services.

Each partition gives its rows as text, and then one row that reports on them.
"""

import json
import pickle
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pyarrow as pa

from gds import errors
from gds.container.access.caller import Caller
from gds.container.calls.link import Link
from gds.core import settings
from gds.core.cancellation import Cancellation
from gds.errors import GdsError, LimitExceeded
from gds.resources.duckdb import restricted, values, worker
from gds.rows import BATCH_BYTES, Column, RowWriter
from gds.services.federation.engines.spark import column_types, workers
from gds.services.federation.engines.spark.column_types import PartitionType
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.fetching.staging_files import StagingFolder, spool_limit
from gds.services.federation.plan import Arguments, FederatedPlan, Function
from gds.services.federation.query_state import Evaluation, Fetch, FetchState
from gds.services.federation.schema import Selection, SourceUnavailable
from gds.services.federation.sources.data_service import ServiceSource
from gds.transport.guard import Remotes

REPORT = "report"
_MEGABYTES = 1024


@dataclass(frozen=True)
class SourceRequest:
    """One request to one source, which a worker can make without the site. It ignores the selection."""

    address: str
    sql: str
    parameters: Sequence[object]
    # For a guard of the worker's own, which allows that address alone, with the one credential that goes there.
    remotes: Mapping[str, settings.Remote] = field(repr=False)

    dbms = ""

    def statement(self, selection: Selection) -> tuple[str, Sequence[object]]:
        return self.sql, self.parameters

    def read(self, selection: Selection, to: RowWriter, cancellation: Cancellation) -> None:
        service = ServiceSource(self.address, Link(None, Caller(), Remotes(self.remotes)))
        try:
            service.query(self.sql, self.parameters, to, cancellation)
        finally:
            service.close()


@dataclass(frozen=True)
class ScanColumns:
    """The columns that a worker makes of a scan's fetched ones, by their indexes."""

    # Each as `declared_as` gives it.
    computed: Mapping[int, Column | None]
    shadows: Sequence[int]

    @property
    def names(self) -> list[str]:
        """A shadow is each value's text and its kind."""
        shadows = (f"{part}{at}" for at in self.shadows for part in ("text", "kind"))
        return [*(f"value{at}" for at in self.computed), *shadows, REPORT]


@dataclass(frozen=True)
class PartitionReport:
    """What a worker found in its partition."""

    scan: str
    part: int
    # Both for each fetched column.
    columns: Sequence[Column]
    types: Sequence[PartitionType]
    fetches: Sequence[Fetch]

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        columns = [Column.from_dict(column) for column in fields["columns"]]
        fetches = [Fetch(**fetch | {"state": FetchState(fetch["state"])}) for fetch in fields["fetches"]]
        types = list(map(PartitionType.from_dict, fields["types"]))
        return cls(fields["scan"], fields["part"], columns, types, fetches)


@dataclass(frozen=True)
class Partition:
    """A request for a worker to make, or the file of one that the server has made."""

    scan: str
    number: int
    columns: ScanColumns
    content: FragmentRequest | bytes
    spool_megabytes: int

    def batches(self) -> Iterator[pa.RecordBatch]:
        evaluation = Evaluation(FederatedPlan("", "", (), ()), "Spark", Cancellation())
        schema = pa.schema((name, pa.string()) for name in self.columns.names)
        with (
            _encoding_faults(),
            TemporaryDirectory(prefix="gds-") as folder,
            restricted.connect(
                Path(folder, "spill"), memory_megabytes=_MEGABYTES, scratch_megabytes=1, threads=1
            ) as duck,
        ):
            rows = worker.FileScan(file := self._fetch(Path(folder), evaluation))
            types, texts = [PartitionType()] * len(rows.columns), []
            for at, declared in self.columns.computed.items():
                types[at], text = column_types.of_file(duck, file, at, declared)
                texts.append(text)
            for at, column in ((at, rows.columns[at]) for at in self.columns.shadows):
                kind = f"coalesce(c{at}.stray, '{column.kind}')" if column.loose else f"'{column.kind}'"
                texts += [values.text_of(column, f"c{at}"), kind]
            duck.register("gds_rows", rows)
            texts = [f"cast({text} as varchar)" for text in [*texts, "null"]]
            likely_rows = max(map(len, rows.batches()), default=BATCH_BYTES)
            for batch in worker.batches_of(duck.table("gds_rows"), texts, likely_rows):
                yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)
            report = PartitionReport(self.scan, self.number, rows.columns, types, evaluation.fetches)
            yield pa.RecordBatch.from_pylist([{REPORT: json.dumps(asdict(report))}], schema)

    def _fetch(self, folder: Path, evaluation: Evaluation) -> Path:
        """Spark gets no row before the last has arrived, so another replica can start again."""
        if isinstance(self.content, bytes):
            (path := folder / "carried.arrow").write_bytes(self.content)
            return path
        files = StagingFolder(evaluation, folder, spool_limit(self.spool_megabytes))
        return files.fetch(self.content, evaluation.cancellation).path


def register_scans(spark: Any, scans: Mapping[str, Sequence[Partition]]) -> Callable[[str], Any]:
    """Gives what loads a scan, by its name.

    The parts hold credentials. They travel inside the pickled class, because Spark shows options in plans and logs.
    """
    from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
    from pyspark.sql.types import StringType, StructField, StructType

    # As bytes, so that only the workers need to load this package.
    pickled = {name: [pickle.dumps(part) for part in parts] for name, parts in scans.items()}

    class Reader(DataSourceReader):  # type: ignore[misc]
        def __init__(self, scan: str) -> None:
            self._scan = scan

        def partitions(self) -> list[InputPartition]:
            return list(map(InputPartition, range(len(pickled[self._scan]))))

        def read(self, partition: InputPartition) -> Any:
            return pickle.loads(pickled[self._scan][partition.value]).batches()

    class GridDataService(DataSource):  # type: ignore[misc]
        def reader(self, schema: StructType) -> Reader:
            return Reader(self.options["scan"])

    def load(scan: str) -> Any:
        schema = StructType([StructField(name, StringType()) for name in scans[scan][0].columns.names])
        return spark.read.format(GridDataService.name()).schema(schema).option("scan", scan).load()

    spark.dataSource.register(GridDataService)
    return load


@dataclass(frozen=True)
class FunctionCaller:
    """The function that Spark's workers run to call one web service."""

    function: Function
    # One task's share of the query's limit.
    most_calls: int

    def results(self, batches: Iterator[Any]) -> Iterator[pa.Array]:
        """Each batch is a column that only counts its rows, then the arguments."""
        known: dict[Arguments, str | None] = {}
        with workers._encoding_faults():
            for batch in batches:
                columns = batch if isinstance(batch, tuple) else (batch,)
                rows = [row[1:] for row in zip(*(column.to_pylist() for column in columns), strict=True)]
                new = [row for row in dict.fromkeys(rows) if row not in known and None not in row]
                if len(known) + len(new) > self.most_calls:
                    raise LimitExceeded(
                        f"The query calls {self.function.name}() more often than one of Spark's tasks may: "
                        f"{self.most_calls} times, which is its share of limits.function_calls."
                    )
                known.update(zip(new, self.function.call(new, Cancellation()), strict=True))
                yield pa.array(map(known.get, rows), pa.string())


def register_function(spark: Any, name: str, caller: FunctionCaller) -> None:
    from pyspark.sql.types import StringType
    from pyspark.util import PythonEvalType

    # Spark moves no filter past a function that is not deterministic.
    kind = PythonEvalType.SQL_SCALAR_ARROW_ITER_UDF
    spark.client.register_udf(caller.results, StringType(), name, kind, deterministic=False)


@contextmanager
def _encoding_faults() -> Iterator[None]:
    """Put one of our errors into Spark's report of the failed task, where `decode_fault` finds it."""
    try:
        yield
    except Exception as error:
        cause = errors.to_public_error(error)
        facts = [cause.code, isinstance(cause, SourceUnavailable), cause.message, cause.hint]
        raise RuntimeError(f"gds-fault:{json.dumps(facts).encode().hex()}") from None


def decode_fault(report: str) -> GdsError | None:
    """Spark's own errors can quote a value, so only the line of a Python exception counts."""
    if not (found := re.search(r"^RuntimeError: gds-fault:((?:[0-9a-f]{2})+)$", report, re.MULTILINE)):
        return None
    code, is_unavailable, message, hint = json.loads(bytes.fromhex(found[1]))
    return (SourceUnavailable if is_unavailable else errors.class_of(code))(message, hint=hint)
