"""Takes one of our errors from a worker to the server, through Spark's report of a failed task."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from gds import errors
from gds.errors import GdsError


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = errors.explained(error)
        raise RuntimeError(f"gds-fault:{json.dumps([cause.code, cause.message, cause.hint]).encode().hex()}") from None


def found_in(report: str) -> GdsError | None:
    """Spark's own errors can quote a value, so only the line of a Python exception counts."""
    if not (found := re.search(r"^RuntimeError: gds-fault:((?:[0-9a-f]{2})+)$", report, re.MULTILINE)):
        return None
    code, message, hint = json.loads(bytes.fromhex(found[1]))
    return errors.class_of(code)(message, hint=hint)
