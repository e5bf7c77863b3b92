"""Where a command's output goes: its format, and a file that appears whole or not at all."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import click

from gds.builder import suffixes

_FORMAT_OF_SUFFIX = suffixes.WRITTEN | {".txt": "table"}


def format_for(row_format: str | None, output: Path | None) -> str:
    row_format = row_format or (_FORMAT_OF_SUFFIX.get(output.suffix.lower()) if output else "table")
    if not row_format:
        raise click.BadParameter(f"give --format, or end the file's name in {', '.join(_FORMAT_OF_SUFFIX)}")
    if row_format in ("arrow", "parquet", "xlsx") and not output and sys.stdout.isatty():
        raise click.BadParameter(f"{row_format} is binary: save it with -o FILE")
    return row_format


@contextmanager
def output_file(path: Path | None, *, is_private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes its name only if the block succeeds. None is standard output.

    Only its owner can read a private one. Any other keeps the permissions of the file that it replaces.
    """
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if path.exists() and not path.is_file():
        # A pipe or a device cannot be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    final = path.resolve()
    part = final.with_name(f".gds-{secrets.token_hex(8)}.part")
    try:
        with open(part, "xb", opener=partial(os.open, mode=0o600 if is_private else 0o666)) as file:
            if final.exists() and not is_private:
                shutil.copymode(final, part)
            yield file
            file.flush()
            os.fsync(file.fileno())
        part.replace(final)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        part.unlink(missing_ok=True)
