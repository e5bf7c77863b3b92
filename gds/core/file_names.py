"""File names as every system takes them: which are unsafe, and which would be taken for one another."""

import re
import unicodedata
from collections.abc import Sequence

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
