"""`gds files put` and `get`, against `rsync` making each file durable between two local folders."""

import filecmp
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import Stage
from tests.servers.programs import program

LOADS = {"1,000 files of 10 kB": (1000, 10_000), "a file of 1 GB": (1, 1_000_000_000)}


def figures(stage: Stage) -> Iterator[Figure]:
    for title, (count, size) in LOADS.items():
        root, names = Path(mkdtemp(dir=stage.scratch)), [f"{number}.bin" for number in range(count)]
        (source := root / "source").mkdir()
        for name in names:
            with (source / name).open("wb") as file:
                chance = random.Random(name)
                file.writelines(chance.randbytes(min(size - start, 1 << 20)) for start in range(0, size, 1 << 20))
        clear = partial(_clear, copies := root / "copies", names)
        peer = Side([program("rsync", "rsync"), "-rt", "--fsync", f"{source}/", copies], prepare=clear)
        with stage.site(f"files:{root}", f"files:{root}") as site:
            for work, words in {
                "Uploading": ["put", source, "copies"],
                "Downloading": ["get", "source", "-o", copies],
            }.items():
                command = site.gds("files", words[0], site.factory, *words[1:])
                for side in (ours := Side(command.command, command.servers, clear), peer):
                    side.run()
                    if filecmp.cmpfiles(source, copies, names, shallow=False)[0] != names:
                        raise Disagreement(f"{side.command} did not copy exactly the files.")
                yield stage.measure(f"{work} {title}", "`rsync --fsync`", "local", ours, peer, Target(1.5))
        clear()


def _clear(copies: Path, names: list[str]) -> None:
    """It deletes no small files, because ext4 is slow to make files just after others have been deleted."""
    if copies.exists():
        if len(names) == 1:
            (copies / names[0]).unlink()
        copies.rename(mkdtemp(dir=copies.parent))
