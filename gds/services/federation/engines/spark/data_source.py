"""What Spark's workers do for a scan. Each partition gives its rows as text, then one row that reports on them."""

import json
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.resources.duckdb import restricted, values, worker
from gds.rows import BATCH_BYTES, Column
from gds.services.federation.engines.spark import column_types, faults
from gds.services.federation.engines.spark.column_types import PartitionType
from gds.services.federation.evaluation import Evaluation, Fetch, FetchState
from gds.services.federation.fetching.files import StagingFile, StagingFolder, spool_limit
from gds.services.federation.fetching.replicas import ReplicaReader
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.plan import FederatedPlan

REPORT = "report"
_MEGABYTES = 1024


@dataclass(frozen=True)
class ScanColumns:
    """What is made of a scan's fetched columns, by their indexes."""

    # Each as `declared_as` gives it.
    computed: Mapping[int, Column | None]
    twins: Sequence[int]

    @property
    def names(self) -> list[str]:
        """A twin is each value's text and its kind."""
        twins = (f"{it}{at}" for at in self.twins for it in ("text", "kind"))
        return [*(f"value{at}" for at in self.computed), *twins, REPORT]


@dataclass(frozen=True)
class PartitionReport:
    scan: str
    part: int
    # Both for each fetched column.
    columns: Sequence[Column]
    held: Sequence[PartitionType]
    fetches: Sequence[Fetch]

    @classmethod
    def from_json(cls, text: str) -> Self:
        told = json.loads(text)
        columns = [Column.from_dict(it) for it in told["columns"]]
        fetches = [Fetch(**it | {"state": FetchState(it["state"])}) for it in told["fetches"]]
        return cls(told["scan"], told["part"], columns, [PartitionType.from_dict(it) for it in told["held"]], fetches)


@dataclass(frozen=True)
class Partition:
    """One partition: a request for a worker to make, or the file of one that the server has made."""

    scan: str
    number: int
    shape: ScanColumns
    content: FragmentRequest | bytes
    spool_megabytes: int

    def batches(self) -> Iterator[pa.RecordBatch]:
        evaluation = Evaluation(FederatedPlan("", "", (), ()), "Spark", Cancellation())
        schema = pa.schema((name, pa.string()) for name in self.shape.names)
        with (
            faults.reported(),
            TemporaryDirectory(prefix="gds-") as folder,
            restricted.connect(
                Path(folder, "spill"), memory_megabytes=_MEGABYTES, scratch_megabytes=1, threads=1
            ) as duck,
        ):
            rows = worker.FileScan(file := self._fetch(Path(folder), evaluation))
            held, texts = [PartitionType()] * len(rows.columns), []
            for at, declared in self.shape.computed.items():
                held[at], text = column_types.of_file(duck, file, at, declared)
                texts.append(text)
            for at, column in ((at, rows.columns[at]) for at in self.shape.twins):
                kind = f"coalesce(c{at}.stray, '{column.kind}')" if column.loose else f"'{column.kind}'"
                texts += [values.text_of(column, f"c{at}"), kind]
            duck.register("gds_rows", rows)
            texts = [f"cast({it} as varchar)" for it in [*texts, "null"]]
            likely_rows = max(map(len, rows.batches()), default=BATCH_BYTES)
            for batch in worker.batches_of(duck.table("gds_rows"), texts, likely_rows):
                yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)
            report = PartitionReport(self.scan, self.number, rows.columns, held, evaluation.fetches)
            yield pa.RecordBatch.from_pylist([{REPORT: json.dumps(asdict(report))}], schema)

    def _fetch(self, folder: Path, evaluation: Evaluation) -> Path:
        """Spark gets no row before the last has arrived, so another replica can start again."""
        if isinstance(self.content, bytes):
            (path := folder / "carried.arrow").write_bytes(self.content)
            return path
        room = StagingFolder(folder, spool_limit(self.spool_megabytes))
        file = ReplicaReader(evaluation).read(self.content, lambda: StagingFile(room), evaluation.cancellation)
        return file.finish(durable=False).path


def register(spark: Any, scans: Mapping[str, Sequence[Partition]]) -> Callable[[str], Any]:
    """Gives what loads a scan, by its name.

    The parts hold credentials. They travel inside the pickled class, because Spark shows options in plans and logs.
    """
    from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
    from pyspark.sql.types import StringType, StructField, StructType

    # As bytes, so that only the workers need to load this package.
    pickled = {name: [pickle.dumps(it) for it in parts] for name, parts in scans.items()}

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
        schema = StructType([StructField(it, StringType()) for it in scans[scan][0].shape.names])
        return spark.read.format(GridDataService.name()).schema(schema).option("scan", scan).load()

    spark.dataSource.register(GridDataService)
    return load
