"""Rearranges a block of Arrow so that it compresses better, by turning each column's offsets into lengths.

Offsets never repeat, and cost zstd more than a short value itself. Nothing is parsed: any long run of 32-bit words
that rise in small steps is replaced by those steps, as four byte planes.
"""

import struct
from itertools import pairwise

_LARGEST_STEP = 1 << 16
_SHORTEST_RUN = 64
# The count of runs. The indexes of each run's first and last word follow, and then the block.
_HEAD = struct.Struct("<I")


def to_steps(block: bytes) -> list[bytes] | None:
    """The parts of the rearranged block, each with statistics of its own. None if it has no such run."""
    import numpy as np

    steps = np.diff(np.frombuffer(block, "<u4", len(block) // 4))
    runs = np.flatnonzero(np.diff(steps < _LARGEST_STEP, prepend=False, append=False)).reshape(-1, 2)
    if not len(runs := runs[runs[:, 1] - runs[:, 0] >= _SHORTEST_RUN]):
        return None
    parts, at = [_HEAD.pack(len(runs)) + runs.astype("<u4").tobytes()], 0
    for first, last in runs.tolist():
        parts += [block[at : 4 * first + 4], steps[first:last].astype("<u4").view(np.uint8).reshape(-1, 4).T.tobytes()]
        at = 4 * last + 4
    return [*parts, block[at:]]


def from_steps(rearranged: bytes) -> bytes:
    """The block as it was. Raises ValueError if these are not the parts of one."""
    import numpy as np

    count = int.from_bytes(rearranged[: _HEAD.size], "little")
    if not 0 < count <= len(rearranged) // (4 * _SHORTEST_RUN):
        raise ValueError("a block has too many runs, or none")
    bounds = np.frombuffer(rearranged, "<u4", 2 * count, _HEAD.size).tolist()
    block = bytearray(memoryview(rearranged)[_HEAD.size + 8 * count :])
    words = np.frombuffer(block, "<u4", len(block) // 4)
    if any(before >= after for before, after in pairwise([*bounds, len(words)])):
        raise ValueError("a block's runs are out of order")
    for first, last in zip(bounds[::2], bounds[1::2], strict=True):
        run = words[first : last + 1]
        run[1:] = np.stack(list(run[1:].view(np.uint8).reshape(4, -1)), axis=1).view("<u4")[:, 0]
        np.cumsum(run, dtype=np.uint32, out=run)
    return bytes(block)
