"""`curl` saves a large file from its plain address, against the same from nginx with sendfile."""

import random
from collections.abc import Iterator
from functools import partial
from urllib.parse import urljoin

from benchmarks import agreement
from benchmarks.measuring import Figure, Side, Target
from benchmarks.stage import Stage
from tests.servers.programs import free_port
from tests.state.sites import nginx_with

MEGABYTES = 1000


def figures(stage: Stage) -> Iterator[Figure]:
    (folder := stage.scratch / "large-file").mkdir()
    source, copy, port = folder / "file.bin", stage.scratch / "large-file.bin", free_port()
    block = random.Random(0).randbytes(1_000_000 - 4)
    with source.open("wb") as file:
        file.writelines(number.to_bytes(4) + block for number in range(MEGABYTES))
    static = f"server {{ listen 127.0.0.1:{port}; root {folder}; sendfile on; tcp_nopush on; }}"
    with stage.site(f"files:{folder}") as site, nginx_with(folder, port, static):
        # Neither side pays for freeing the file of the run before.
        clear = partial(copy.unlink, missing_ok=True)
        ours = Side(site.curl("-o", copy, urljoin(site.factory, "/data/data/file.bin")), [site.process], clear)
        peer = Side(site.curl("-o", copy, f"http://127.0.0.1:{port}/file.bin"), prepare=clear)
        for side in (ours, peer):
            side.run()
            agreement.same_bytes(copy, source)
        yield stage.measure("Saving a 1 GB file from its address", "nginx", "local", ours, peer, Target(1.5, 250))
        clear()
        # With no disk to wait for, the audit record's SHA-256 alone takes about as long as nginx does.
        ours, peer = Side(site.curl(ours.command[-1]), ours.servers), Side(site.curl(peer.command[-1]))
        yield stage.measure(
            "Reading a 1 GB file from its address, and discarding it",
            "nginx",
            "local",
            ours,
            peer,
            Target(megabytes=250),
        )
    source.unlink()
