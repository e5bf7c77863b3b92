"""Child processes that work on Arrow data under a cap on their memory."""

import os
import resource
import subprocess
import sys
from contextlib import suppress
from typing import Any

Child = subprocess.Popen[bytes]


def start(module: str, *arguments: object, **options: Any) -> Child:
    """It runs the module's `main`, with pipes for its input and output. `options` are for `subprocess.Popen`."""
    command = [sys.executable, "-P", "-B", "-c", f"import {module} as it; it.main(*{arguments!r})"]
    environment = {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        # Otherwise Arrow and NumPy reserve memory that they never use, and that counts against the cap.
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "OPENBLAS_NUM_THREADS": "1",
    }
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, **options)


def end(child: Child) -> None:
    with suppress(BrokenPipeError), child:
        child.kill()


def cap_own_memory(megabytes: int) -> None:
    """For the child. If it crashes at the cap, it leaves no core file."""
    for limit, most in ((resource.RLIMIT_DATA, megabytes << 20), (resource.RLIMIT_CORE, 0)):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
