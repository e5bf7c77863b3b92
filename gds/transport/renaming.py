"""Staging wherever files can be renamed: a part is written under a temporary name, beside the target."""

import posixpath
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.transport.base import Address, Draft, Publish, file_path

# The names of our parts start with it, as does the workspace of a folder resource's commit.
STAGING_PREFIX = ".gds-"


class Renaming(ABC):
    """The base of a transport that publishes a delivery by renaming it.

    Each call has a connection of its own, so that calls can run on any threads, and hours apart.
    """

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self._root = PurePosixPath("/", unquote(urlsplit(remote.url).path).lstrip("/"))

    def check(self, address: Address) -> str:
        return file_path(address)

    def stage(self, draft: Draft) -> Publish:
        draft.record(part := part_beside(draft.address, secrets.token_hex(12)))
        self.upload(part, draft.chunks, draft.cancellation)
        return partial(self.rename, part, draft.address)

    @abstractmethod
    def upload(self, address: Address, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        """Write a file, and verify what the server holds. A failure may leave a part."""

    @abstractmethod
    def rename(self, old: Address, new: Address, cancellation: Cancellation) -> None:
        """Put a file in place in one step, replacing any file of that name."""

    @abstractmethod
    def remove(self, address: Address, cancellation: Cancellation) -> None:
        """Delete a file if it exists."""

    def folders_to(self, path: str) -> list[PurePosixPath]:
        """The folders between the remote's own and a file, outermost first."""
        parents = reversed(PurePosixPath("/", path.lstrip("/")).parents)
        return [folder for folder in parents if self._root in folder.parents]


def part_beside(target: Address, token: str) -> Address:
    return replace(target, path=posixpath.join(posixpath.dirname(target.path), f"{STAGING_PREFIX}{token}.part"))
