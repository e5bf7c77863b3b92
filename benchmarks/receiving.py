"""An empty twin of the benchmark's table, for the cases that write."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from benchmarks.measuring import Disagreement, Side
from benchmarks.stage import Site, Stage

TABLE = "loaded"
_DIFFERENCES = f"""
    select count(*), count(*) filter (where bench::text is distinct from {TABLE}::text)
    from bench full join {TABLE} using (id)"""


@dataclass(frozen=True)
class Receiver:
    stage: Stage
    database: str

    def site(self, settings: str = "") -> AbstractContextManager[Site]:
        url = self.stage.postgres.url
        return self.stage.site(url(self.database), url(self.database, "writer"), settings)

    def copy_from(self, source: str) -> list[str]:
        """`psql`, which takes CSV with a header row from a quoted path or from `pstdin`."""
        return [*self.stage.psql(self.database, "writer"), "-c", rf"\copy {TABLE} from {source} (format csv, header)"]

    def checked(self, side: Side) -> Side:
        """The side, starting each time from an empty table. It has been run once, and has loaded every row exactly."""
        (side := replace(side, prepare=self._empty)).run()
        ((rows, wrong),) = self.stage.postgres.execute(_DIFFERENCES, self.database)
        if wrong or not rows:
            raise Disagreement(f"{wrong} of {rows} rows differ from the source's.")
        return side

    def _empty(self) -> None:
        # No side pays for writing out the pages of the one before.
        for statement in (f"truncate {TABLE}", "checkpoint"):
            self.stage.postgres.execute(statement, self.database)


@contextmanager
def receiver(stage: Stage, shape: str) -> Iterator[Receiver]:
    """The twin has the primary key too."""
    database = stage.database(shape)
    script = f"create table {TABLE} (like bench including all); grant select, insert on {TABLE} to writer"
    stage.postgres.execute(script, database)
    try:
        yield Receiver(stage, database)
    finally:
        stage.postgres.execute(f"drop table {TABLE}", database)
