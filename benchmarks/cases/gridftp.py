"""A query delivered to a Globus server over gsiftp://, against the same query in the reply to `curl`."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks import agreement
from benchmarks.measuring import Figure, Side, Target
from benchmarks.stage import EVERY_ROW, USER, Stage
from tests import calls
from tests.servers.gridftp import globus

QUERY = calls.query(EVERY_ROW, output="webRowSetStream")
# With a result in it, the reply ends only when the file has been verified and is in place.
AWAIT = calls.query("select 1", name="await", to="one")


def figures(stage: Stage) -> Iterator[Figure]:
    with globus(gsi=True) as store:
        remote = "".join(f"{key} = {json.dumps(value)}\n" for key, value in (store.remote | {"users": [USER]}).items())
        delivered, reply = store.folder / "rows.xml", store.folder / "reply.xml"
        for shape in stage.shapes:
            url = stage.postgres.url(stage.database(shape))
            with stage.site(url, settings=f"[remotes.store]\n{remote}") as site, site.session() as session:
                ours = Side(site.perform(session, QUERY, calls.to_gridftp(store, delivered), AWAIT), [site.process])
                peer = Side([*site.perform(session, QUERY), "-o", reply], [site.process])
                # Neither side pays for freeing the file of the run before.
                ours = replace(ours, prepare=partial(delivered.unlink, missing_ok=True))
                peer = replace(peer, prepare=partial(reply.unlink, missing_ok=True))
                with stage.outputs(ours, peer) as (_, result):
                    result.write_bytes(agreement.result_in(reply))
                    agreement.same_bytes(delivered, result)
                yield stage.measure("WebRowSet to GridFTP", "the same to `curl`", shape, ours, peer, Target(1.5, 250))
