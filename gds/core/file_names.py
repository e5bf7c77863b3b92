"""File names as every system takes them: which are unsafe, and which would be taken for one another."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence

from gds.errors import BadInput

# A name that some system would store elsewhere, under another name, or into a device.
_UNSAFE = re.compile(
    r'\A\Z|[\x00-\x1f\x7f/\\:*?"<>|]|[. ]\Z|\A(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|\Z)',
    re.IGNORECASE,
)


def is_portable(name: str) -> bool:
    """Whether Windows, macOS and Linux all store a file of this name, in the folder where it was asked for."""
    return not _UNSAFE.search(name)


def folded(path: Sequence[str]) -> tuple[str, ...]:
    """Equal for paths that are the same file where case and Unicode forms are ignored, as on macOS."""
    return tuple(unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold()) for name in path)


def check_local_paths(paths: Iterable[Sequence[str]]) -> None:
    """That each of these paths, which someone else chose, would be a file of its own inside a folder on this system."""
    is_windows, merges_names = sys.platform == "win32", sys.platform in ("win32", "darwin")
    hint = "Fetch each by itself, with -o and a name of your own, or have it renamed."
    seen: dict[tuple[str, ...], Sequence[str]] = {}
    for path in paths:
        shown = "/".join(path)
        if any(name in ("", ".", "..") or "/" in name or "\0" in name for name in path):
            raise BadInput(f"{shown!r} is not a path inside a folder.")
        if is_windows and not all(map(is_portable, path)):
            raise BadInput(f"Windows cannot hold a file called {shown!r}.", hint=hint)
        if merges_names and (other := seen.setdefault(folded(path), path)) != path:
            raise BadInput(f"This system would take {'/'.join(other)!a} and {shown!a} for one file.", hint=hint)
