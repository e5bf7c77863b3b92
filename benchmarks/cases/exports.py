"""Every row of a PostgreSQL table in the reply to `perform` and at its plain address, against `psql` COPY."""

from collections.abc import Iterator

import pyarrow as pa

from benchmarks import agreement
from benchmarks.measuring import Figure, Side, Target
from benchmarks.stage import EVERY_ROW, Stage
from gds.soap.addresses import site_of
from gds.soap.data_addresses import table_url
from tests import calls

FORMATS = {"WebRowSet": ("webRowSetStream", 1.4), "CSV": ("csvStream", 1.2), "Arrow": ("arrowStream", 1.6)}


def figures(stage: Stage) -> Iterator[Figure]:
    for shape in stage.shapes:
        peer = stage.copy(shape)
        with stage.site(stage.postgres.url(stage.database(shape))) as site, site.session() as session:
            for name, (element, most) in FORMATS.items():
                ours = Side(site.perform(session, calls.query(EVERY_ROW, output=element)), [site.process])
                with stage.outputs(ours, peer) as (reply, copied):
                    reply.write_bytes(agreement.result_in(reply))
                    if name == "WebRowSet":
                        agreement.same_rows(agreement.xml_rows(reply), agreement.rowset_rows(stage, shape))
                    elif name == "CSV":
                        agreement.same_bytes(reply, copied)
                    else:
                        agreement.same_table(pa.ipc.open_stream(reply).read_all(), copied)
                yield stage.measure(f"{name} over SOAP", "`psql` COPY", shape, ours, peer, Target(most, 250))
            ours = Side(site.curl(table_url(site_of(site.factory), "data", "csv", "bench")), [site.process])
            with stage.outputs(ours, peer) as (reply, copied):
                agreement.same_bytes(reply, copied)
            yield stage.measure("CSV by plain address", "`psql` COPY", shape, ours, peer, Target(1, 250))
