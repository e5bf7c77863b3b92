"""Rows as a table, against `psql` with no pager. Each side writes to a pseudo-terminal."""

import os
import pty
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from benchmarks.measuring import Calls, Disagreement, Figure, Target
from benchmarks.stage import Stage

_ROWS = 100_000
_SQL = f"select * from bench limit {_ROWS}"


def figures(stage: Stage) -> Iterator[Figure]:
    database = stage.database("narrow")
    with stage.site(stage.postgres.url(database)) as site:
        own = partial(_shown_by, site.gds("query", site.factory, _SQL).command)
        psql = partial(_shown_by, [*stage.psql(database), "--pset=pager=off", "--pset=null=NULL", "-c", _SQL])
        if (words := _words(own())) != _words(psql()) or len(words) != _ROWS + 2:
            raise Disagreement("The tables differ.")
        ours, peer = Calls((), [site.process], call=own, times=1), Calls((), call=psql, times=1)
        yield stage.measure(f"{_ROWS:,} rows as a table in the terminal", "`psql`", "narrow", ours, peer, Target(1.5))


def _shown_by(command: Sequence[str | Path]) -> bytes:
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", 0) as shown, subprocess.Popen(command, stdout=terminal, stderr=terminal) as child:
        os.close(terminal)
        parts = []
        # Linux reports the end of a terminal as an error.
        with suppress(OSError):
            while part := shown.read(1 << 16):
                parts.append(part)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return b"".join(parts)


def _words(table: bytes) -> list[list[bytes]]:
    """Those of each line but the rule under the headings."""
    headings, _, *rows = table.replace(b"|", b" ").strip().splitlines()
    return [line.split() for line in (headings, *rows)]
