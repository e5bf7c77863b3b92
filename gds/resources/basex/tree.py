"""A BaseX database as a tree of documents. Only our own queries run here, with callers' text in variables.

BaseX keeps parsed nodes, and knows a collection only by its documents. So raw resources under `.gds/` hold each
document's original bytes, after the hash of the nodes that they gave, and the path of each collection.
"""

import base64
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from gds import markup
from gds.core.cancellation import Cancellation
from gds.core.files import FileInfo, FilePath
from gds.core.settings import MEGABYTE
from gds.errors import BadInput, DatabaseUnavailable, GdsError, NotFound, TransactionError
from gds.resources.base import Origin
from gds.resources.basex.protocol import BaseXConnection, BaseXError, BaseXLogin, connected
from gds.resources.sandbox.protocol import SandboxTask
from gds.resources.tree.base import Contents, Opener, TreeChange, conflict, format_path, is_hidden, is_within
from gds.resources.tree.transaction import SpooledContents

_FUNCTIONS = """
declare function local:raw($kind, $path) { '.gds/' || $kind || '/' || xs:hexBinary(hash:sha256($path)) };
declare function local:documents($path) { db:open($db, $path)[db:path(.) = $path] };
declare function local:below($path) { db:open($db, $path) ! db:path(.)[. != $path] };
declare function local:marked() {
  db:dir($db, '.gds/collections') ! convert:binary-to-string(db:retrieve($db, '.gds/collections/' || .))
};
declare function local:is-collection($path) {
  $path = '' or db:is-raw($db, local:raw('collections', $path)) or exists(local:below($path))
};
declare function local:nodes($document) { convert:string-to-base64(serialize($document, map { 'indent': 'no' })) };
declare function local:bytes($path) {
  for $document in local:documents($path)
  let $nodes := local:nodes($document), $raw := local:raw('originals', $path)
  let $kept := if (db:is-raw($db, $raw)) then db:retrieve($db, $raw) else ()
  return if (exists($kept) and bin:part($kept, 0, 32) = hash:sha256($nodes)) then bin:part($kept, 32) else $nodes
};
declare function local:facts($path) {
  local:bytes($path)[1] ! (bin:length(.) || ' ' || xs:hexBinary(hash:sha256(.)) || ' ' || $path)
};
"""
_FIND = "(local:facts($path), if (local:is-collection($path)) then 'folder' else ())[1]"
_FACTS = "local:below($path){} ! local:facts(.)"
_DIRECTLY_BELOW = "[not(contains(substring(., string-length($path) + 2), '/'))]"
_WALK = "local:below($path), local:marked() ! (. || '/')"
_READ = "local:bytes($path) ! string()"
# One updating query: BaseX applies all of it or, if any check fails, none.
_APPLY = """
let $all := parse-xml($changes)/*/*
let $gone := map:merge($all[@removes] ! map { string(@path): true() })
let $made := distinct-values($all[not(@removes)][@folder]/@path)
return (
  for $change in $all
  let $path := string($change/@path), $exists := exists(local:documents($path))
  where if ($change/@folder)
    then $exists or ($change/@new and local:is-collection($path))
      or ($change/@removes and (local:below($path), local:marked()[starts-with(., $path || '/')])[not($gone(.))][1])
    else ($change/@new and $exists) or local:is-collection($path)
      or ($change/@digest and not(local:bytes($path) ! xs:hexBinary(hash:sha256(.)) = xs:hexBinary($change/@digest)))
  return error(xs:QName('conflict'), $path),
  for $parent in distinct-values($all[not(@removes)]/@parent)[not(. = $made or local:is-collection(string()))]
  return error(xs:QName('conflict'), $parent),
  for $path in distinct-values(($made, $all/@parent))[. != ''][not($gone(string()))] ! string()
  return db:store($db, local:raw('collections', $path), convert:string-to-base64($path)),
  for $change in $all
  let $path := string($change/@path), $raw := local:raw(if ($change/@folder) then 'collections' else 'originals', $path)
  return if ($change/@removes) then (db:delete($db, $raw), if ($change/@folder) then () else db:delete($db, $path))
  else if ($change/@folder) then () else
    let $document := parse-xml(convert:binary-to-string(xs:base64Binary($change/nodes)))
    return (
      db:replace($db, $path, $document),
      db:store($db, $raw, bin:join((hash:sha256(local:nodes($document)), xs:base64Binary($change/bytes))))
    )
)
"""


class BaseXTree:
    """A BaseX database as a `Tree`."""

    def __init__(self, origin: Origin, database: str, reader: BaseXLogin, writer: BaseXLogin | None) -> None:
        self._origin = origin
        self._database = database
        self._reader = reader
        self._writer = writer
        self._lock = threading.Lock()

    def find(self, path: FilePath, cancellation: Cancellation) -> FileInfo | None:
        with self._connected(self._reader, cancellation) as connection:
            found = list(self._ask(connection, _FIND, path))
        return FileInfo(path, True) if found == ["folder"] else next(map(_file_info, found), None)

    def walk(
        self, folder: FilePath, deep: bool, cancellation: Cancellation, *, detailed: bool = False
    ) -> Iterator[FileInfo]:
        found: set[tuple[FilePath, bool]] = set()
        files: dict[FilePath, FileInfo] = {}
        with self._connected(self._reader, cancellation) as connection:
            if detailed:
                facts = self._ask(connection, _FACTS.format("" if deep else _DIRECTLY_BELOW), folder)
                files = {file.path: file for file in map(_file_info, facts)}
            for text in self._ask(connection, _WALK, folder):
                path = tuple(text.split("/"))
                found.update((path[:depth], depth < len(path)) for depth in range(1, len(path) + bool(path[-1])))
        for path, is_folder in sorted(found):
            if is_within(path, folder, deep) and not any(map(is_hidden, path)):
                if is_folder or not detailed:
                    yield FileInfo(path, is_folder)
                elif path in files:
                    yield files[path]

    def contents(self) -> Contents:
        return SpooledContents(self._origin.spool)

    @contextmanager
    def reading(self, cancellation: Cancellation) -> Iterator[Opener]:
        with self._connected(self._reader, cancellation) as connection:
            # Otherwise BaseX opens the database anew for each document.
            connection.command(f"OPEN {self._database}")
            yield partial(self._open, connection)

    @contextmanager
    def locked(self, cancellation: Cancellation) -> Iterator[None]:
        """Among this resource's own writers. Any other is noticed at the commit."""
        while not self._lock.acquire(timeout=0.05):
            cancellation.check()
        try:
            yield
        finally:
            self._lock.release()

    def apply(
        self,
        changes: Mapping[FilePath, TreeChange],
        switching: AbstractContextManager[object],
        cancellation: Cancellation,
    ) -> None:
        assert self._writer
        is_sent = False
        try:
            # Hanging up would not stop the commit, and would only hide its outcome.
            with (
                self._origin.spool.holding(self._described(changes, cancellation)) as described,
                self._connected(self._writer, Cancellation()) as connection,
                switching,
            ):
                is_sent = True
                chunks = iter(partial(described.read, MEGABYTE), b"")
                try:
                    list(connection.texts(_FUNCTIONS + _APPLY, db=self._database, changes=chunks))
                except BaseXError as refusal:
                    is_sent = False
                    if conflicting := refusal.description_of("conflict"):
                        raise conflict(conflicting) from None
                    raise
        except GdsError as error:
            if is_sent:
                error.hint = "The writes have all been made, or none has. Look before you send them again."
            raise

    def _described(self, changes: Mapping[FilePath, TreeChange], cancellation: Cancellation) -> Iterator[bytes]:
        yield b"<changes>"
        with (
            self._origin.sandbox.each_document(SandboxTask.FLATTEN, cancellation) as flatten,
            self.reading(cancellation) as opener,
        ):
            for path, change in changes.items():
                if change.changes_kind:
                    raise TransactionError(
                        f"'{format_path(path)}' cannot be both a document and a collection in one transaction.",
                        hint="Commit the removal first.",
                    )
                facts = {"folder": change.entry.is_folder, "removes": change.removes, "new": change.is_new}
                # A document's tag is its SHA-256.
                digest = {"digest": change.digest or change.tag}
                stated = {name: value for name, value in (facts | digest).items() if value}
                paths = {"path": format_path(path), "parent": format_path(path[:-1])}
                yield f"<change{markup.written_attributes(paths | stated)}>".encode()
                if change.content or change.source:
                    with opener(change.source, 0) if change.source else nullcontext(()) as moved:
                        data = b"".join(change.content(0) if change.content else moved)
                    nodes = b"".join(flatten(path, data))
                    yield b"<bytes>%s</bytes><nodes>%s</nodes>" % (base64.b64encode(data), base64.b64encode(nodes))
                yield b"</change>"
        yield b"</changes>"

    def _open(
        self, connection: BaseXConnection, path: FilePath, offset: int
    ) -> AbstractContextManager[Iterator[bytes]]:
        found = list(self._ask(connection, _READ, path))
        if not found:
            raise NotFound(f"'{format_path(path)}' has just been removed.")
        if len(found) > 1:
            raise BadInput(
                f"BaseX has {len(found)} documents called '{format_path(path)}'.", hint="Its owner can keep one."
            )
        return nullcontext(iter([base64.b64decode(found[0])[offset:]]))

    def _ask(self, connection: BaseXConnection, query: str, path: FilePath) -> Iterator[str]:
        return connection.texts(_FUNCTIONS + query, db=self._database, path=format_path(path))

    @contextmanager
    def _connected(self, login: BaseXLogin, cancellation: Cancellation) -> Iterator[BaseXConnection]:
        try:
            with connected(login, self._origin.limits, cancellation) as connection:
                yield connection
        except BaseXError as refusal:
            raise DatabaseUnavailable(f"BaseX refused: {refusal.reason}") from None


def _file_info(facts: str) -> FileInfo:
    """BaseX keeps no time for each document."""
    size, digest, path = facts.split(" ", 2)
    return FileInfo(tuple(path.split("/")), False, int(size), None, digest.lower())
