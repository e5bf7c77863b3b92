"""Runs the `gds` command: in this process where that is enough, and else as a process of its own."""

import os
import signal
import subprocess
from contextlib import contextmanager
from functools import partial

from click.testing import CliRunner

from gds.cli.main import app
from tests.servers.process import GDS


def run(*words, **options):
    """It raises the error that the command would print."""
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False, **options)


def succeed(*words, **options):
    done = run(*words, **options)
    assert done.exit_code == 0, done.stderr
    return done


@contextmanager
def started(*words, env=(), **options):
    # A shell starts a background job with SIGINT ignored, and children inherit that.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | dict(env)} | options
    with subprocess.Popen([*GDS, *map(str, words)], text=True, preexec_fn=heeding, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def line_with(text, stream):
    return next(line for line in stream if text in line)
