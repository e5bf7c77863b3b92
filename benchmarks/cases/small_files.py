"""A transfer job of many small files between two local folders, against `rsync` making each file durable."""

import filecmp
import random
from collections.abc import Iterator
from tempfile import mkdtemp
from urllib.parse import urljoin

from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import USER, Stage
from tests.servers.programs import program

FILES, BYTES = 1000, 10_000


def figures(stage: Stage) -> Iterator[Figure]:
    root, listed = stage.scratch / "small-files", stage.scratch / "small-files.txt"
    source, copies, names = root / "source", root / "copies", [f"{number}.bin" for number in range(FILES)]
    source.mkdir(parents=True)
    for name in names:
        (source / name).write_bytes(random.Random(name).randbytes(BYTES))
    listed.write_text("".join(f"{(source / name).as_uri()} {(copies / name).as_uri()}\n" for name in names))

    def clear() -> None:
        """It deletes nothing, because ext4 is slow to make files just after others have been deleted."""
        if copies.exists():
            copies.rename(mkdtemp(dir=root))

    remote = f'[remotes.disk]\nurl = "{root.as_uri()}/"\nwrite = true\nusers = ["{USER}"]'
    with stage.site(f"files:{source}", settings=remote) as site:
        transfer = site.gds("transfer", urljoin(site.factory, "/"), "--list", listed, "--wait")
        ours = Side(transfer.command, transfer.servers, clear)
        peer = Side([program("rsync", "rsync"), "-r", "--fsync", f"{source}/", copies], prepare=clear)
        for side in (ours, peer):
            side.run()
            if filecmp.cmpfiles(source, copies, names, shallow=False)[0] != names or len([*copies.iterdir()]) != FILES:
                raise Disagreement(f"{side.command} did not copy exactly the files.")
        yield stage.measure("Transferring 1,000 files of 10 kB", "`rsync --fsync`", "local", ours, peer, Target(4))
