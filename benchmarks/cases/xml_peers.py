"""A PostgreSQL table as WebRowSet over SOAP, against other ways to get it as XML.

These figures have no target. The fastest peers are near COPY, which every export has to wait for.
"""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks import agreement
from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import EVERY_ROW, Stage
from tests import calls
from tests.servers.postgresql import PASSWORD
from tests.servers.programs import lacking, program

WORK = "WebRowSet over SOAP"
_DRIVER = Path("/usr/share/java/postgresql.jar")
# Only dates come in binary: the text of a number is what the XML needs.
_TUNED = "prepareThreshold=-1&binaryTransfer=false&binaryTransferEnable=DATE,TIMESTAMP"
_EPOCH = datetime.fromisoformat("1970-01-01")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(T[\d:.]+)?")


def figures(stage: Stage) -> Iterator[Figure]:
    for shape in stage.shapes:
        database = stage.database(shape)
        with stage.site(stage.postgres.url(database)) as site, site.session() as session:
            ours = Side(site.perform(session, calls.query(EVERY_ROW, output="webRowSetStream")), [site.process])
            with stage.outputs(ours) as (rowset,):
                rowset.write_bytes(agreement.result_in(rowset))

                with _java(stage, database, "streaming", _TUNED) as peer:
                    with stage.outputs(peer) as (written,):
                        _same_data(rowset, written)
                    # Its compiler has finished by the third run.
                    peer.run()
                    yield stage.measure(WORK, "a tuned JDBC writer", shape, ours, peer, Target())

                with _java(stage, database, "jdk") as peer:
                    with stage.outputs(peer) as (written,):
                        agreement.same_rows(agreement.xml_rows(rowset), agreement.xml_rows(written))
                    yield stage.measure(WORK, "the JDK's `writeXml`", shape, ours, peer, Target())

                peer = Side(
                    [*stage.psql(database), "-At", "-c", f"select query_to_xml('{EVERY_ROW}', true, false, '')"]
                )
                with stage.outputs(peer) as (written,):
                    rows = (list(map(_as_in_a_rowset, row)) for row in agreement.xml_rows(written, "row"))
                    agreement.same_rows(agreement.xml_rows(rowset), rows)
                yield stage.measure(WORK, "`query_to_xml`", shape, ours, peer, Target())


@contextmanager
def _java(stage: Stage, database: str, writer: str, options: str = "") -> Iterator[Side]:
    if not _DRIVER.exists():
        lacking(f"{_DRIVER}, from the package libpostgresql-jdbc-java")
    java, javac = (program(name, "default-jdk-headless") for name in ("java", "javac"))
    classes = stage.scratch / "classes"
    if not classes.exists():
        subprocess.run([javac, "-d", classes, *Path(__file__).parents[1].glob("java/*.java")], check=True)
    url = f"jdbc:postgresql://127.0.0.1:{stage.postgres.port}/{database}?user=reader&password={PASSWORD}&{options}"
    # The JDK's rowset holds every row. A heap that had to grow to that would be collected again and again.
    heap = ["-Xms4g", "-Xmx4g"] if writer == "jdk" else []
    machine = [java, "-XX:+UseParallelGC", *heap, "-Duser.timezone=UTC", "-cp", f"{classes}:{_DRIVER}"]
    with subprocess.Popen([*machine, "RowSetServer", writer, url, EVERY_ROW], stdout=subprocess.PIPE) as server:
        try:
            address = f"http://127.0.0.1:{int(server.stdout.readline())}/"
            yield Side([program("curl", "curl"), "-sS", "--fail", "--noproxy", "*", address], [server.pid])
        finally:
            server.kill()


def _same_data(ours: Path, peers: Path) -> None:
    own, other = (path.read_bytes().partition(b"<data>")[2] for path in (ours, peers))
    if b"<currentRow>" not in own or own != other:
        raise Disagreement(f"The rows differ: {len(own)} and {len(other)} bytes.")


def _as_in_a_rowset(value: str) -> str:
    if not _MOMENT.fullmatch(value):
        return value
    return str((datetime.fromisoformat(value) - _EPOCH) // timedelta(milliseconds=1))
