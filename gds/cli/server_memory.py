"""Sets up the allocators and libraries of a server's process, so that it stays small."""

import ctypes
import gc
import os
import platform
import sys

from gds.core.timer import Periodic, Timer

# mallopt(3)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MALLOC_SETTINGS = {
    _M_ARENA_MAX: 1,
    # A block this large is mapped by itself, and unmapped when it is freed. The batches of an export must stay below
    # it: each mapping is faulted in again, page by page.
    _M_MMAP_THRESHOLD: 8 << 20,
    _M_TRIM_THRESHOLD: 16 << 20,
}
_SECONDS_BETWEEN_TRIMS = 3
_OBJECTS_BETWEEN_COLLECTIONS = 5000
# httpx, Mako and httpcore import these if they can, and work without them. The first two would bring Pygments.
_UNUSED_MODULES = ("httpx._main", "mako.ext.pygmentplugin", "trio")


def configure() -> None:
    """Call it before Arrow is imported, and before any thread starts.

    Each allocator gets one arena. By default a thread has its own, where what it frees is of no use to the others,
    and the batches of one reply are encoded on whichever thread is free.
    """
    # The usual 700 are fewer than a few small requests hold at once, so each would be searched while it is in use.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # NumPy would start a thread for each core, for linear algebra that we never ask of it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for module in _UNUSED_MODULES:
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    # Arrow's usual allocator keeps the memory of threads that have ended.
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
        os.environ.setdefault("JE_ARROW_MALLOC_CONF", "narenas:1")
    if platform.libc_ver()[0] == "glibc":
        _configure_glibc()


def _configure_glibc() -> None:
    libc = ctypes.CDLL(None)
    for parameter, value in _MALLOC_SETTINGS.items():
        libc.mallopt(parameter, value)

    def trim() -> None:
        """`free` by itself gives back only the top of an arena, and not the pages between blocks that are in use."""
        # An idle server allocates too little to start a collection, and an error in a cycle holds its message.
        gc.collect()
        libc.malloc_trim(ctypes.c_size_t(0))

    Periodic(Timer(), _SECONDS_BETWEEN_TRIMS, trim, "trim").start()
