"""Has glibc's allocator give a server's free memory back to the system.

By default glibc makes eight arenas for each core, and after one large block it lets each arena keep up to 64 MB.
"""

import ctypes
import gc
import platform

from gds.core.timer import Periodic, Timer

# mallopt(3)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_SETTINGS = {
    _M_ARENA_MAX: 2,
    # A block this large is mapped by itself, and unmapped when it is freed. The batches of an export must stay below
    # it: each mapping is faulted in again, page by page.
    _M_MMAP_THRESHOLD: 8 << 20,
    _M_TRIM_THRESHOLD: 16 << 20,
}
_SECONDS_BETWEEN_TRIMS = 3


def release_free_memory() -> None:
    """From now on, for the whole process. Call it before other threads start, because an arena is never removed."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    for parameter, value in _SETTINGS.items():
        libc.mallopt(parameter, value)

    def trim() -> None:
        """`free` by itself gives back only the top of an arena, and not the pages between blocks that are in use."""
        # An idle server allocates too little to start a collection, and an error in a cycle holds its message.
        gc.collect()
        libc.malloc_trim(ctypes.c_size_t(0))

    Periodic(Timer(), _SECONDS_BETWEEN_TRIMS, trim, "trim").start()
