"""rclone copies many small files to and from our WebDAV, against `rclone serve webdav`, which syncs none to disk.

It needs rclone 1.63 or later. An older one always waits 10 ms between requests.
"""

import filecmp
import os
import random
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import urljoin

from benchmarks.cases.small_files import BYTES, FILES
from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import Stage
from tests.servers.programs import eventually, free_port, listening, program


def figures(stage: Stage) -> Iterator[Figure]:
    root, names = stage.scratch / "webdav", [f"{number}.bin" for number in range(FILES)]
    (source := root / "source").mkdir(parents=True)
    for name in names:
        (source / name).write_bytes(random.Random(name).randbytes(BYTES))

    with stage.site(f"files:{root}", f"files:{root}") as site, _rclone_server(root) as (peer_url, peer_server):

        def prepare() -> None:
            """It deletes nothing, because ext4 is slow to make files just after others have been deleted."""
            if (root / "copies").exists():
                (root / "copies").rename(mkdtemp(dir=stage.scratch))
            # It forgets the directories that it has cached.
            os.kill(peer_server, signal.SIGHUP)

        for work, ends in (
            ("Uploading", (source, ":webdav:copies")),
            ("Downloading", (":webdav:source", root / "copies")),
        ):
            copy = [*_rclone(), "copy", *ends, "--webdav-pacer-min-sleep=0s", f"--webdav-bearer-token={site.token}"]
            ours = Side([*copy, "--webdav-url", urljoin(site.factory, "/data/data")], [site.process], prepare)
            peer = Side([*copy, "--webdav-url", peer_url], prepare=prepare)
            for side in (ours, peer):
                side.run()
                if filecmp.cmpfiles(source, root / "copies", names, shallow=False)[0] != names:
                    raise Disagreement(f"{work} did not copy the files exactly.")
            title = f"{work} 1,000 files of 10 kB by WebDAV"
            yield stage.measure(title, "`rclone serve webdav`", "local", ours, peer, Target())


def _rclone() -> list[str]:
    return [program("rclone", "rclone"), "--quiet", "--config", os.devnull]


@contextmanager
def _rclone_server(root: Path) -> Iterator[tuple[str, int]]:
    """Its address, and its process."""
    address = f"127.0.0.1:{(port := free_port())}"
    with subprocess.Popen([*_rclone(), "serve", "webdav", root, "--addr", address]) as server:
        try:
            eventually(lambda: listening(port))
            yield f"http://{address}", server.pid
        finally:
            server.terminate()
