"""The functions of one session's services, and which of them a name in a query means."""

import re
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from gds.core.cancellation import Cancellation
from gds.core.settings import Limits
from gds.errors import (
    AddressRefused,
    GdsError,
    ServerRestarted,
    SourceFailed,
    SqlError,
    TimeLimitExceeded,
    TransferFailed,
)
from gds.markup import TYPES, Element, element
from gds.services.federation.functions.builtin_names import vocabulary
from gds.services.federation.functions.operation import Operation, UnusableOperation
from gds.services.federation.functions.simple_types import KINDS
from gds.services.federation.functions.token_tree import calls, outline
from gds.services.federation.functions.web import AS_TEXT, WebFunction, located
from gds.transport.guard import Remotes

Described = Operation | UnusableOperation


@dataclass(frozen=True)
class _Entry:
    wsdl: str
    operation: Described

    @property
    def names(self) -> tuple[str, str]:
        """The short one and the full one."""
        name = re.sub(r"\W", "_", self.operation.name).lower()
        return name, re.sub(r"\W", "_", self.operation.service).lower() + f"_{name}"

    def is_same(self, other: "_Entry") -> bool:
        """spyne lists each operation under every service of an application."""
        return replace(self.operation, service="") == replace(other.operation, service="")


@dataclass(frozen=True)
class FunctionLibrary:
    """As one caller may use it."""

    wsdls: Sequence[str]
    remotes: Remotes
    limits: Limits
    # By WSDL, what the session has read. It holds no rights: the guard is asked again at each use.
    read: MutableMapping[str, Sequence[Described]]
    # Those that the session had imported before its server stopped.
    lost: Sequence[str] = ()
    # Held while a process reads a WSDL.
    place: Callable[[Cancellation], AbstractContextManager[object]] = nullcontext

    def load(self, wsdl: str, cancellation: Cancellation) -> Sequence[Described]:
        from gds.services.federation.functions.wsdl import operations

        seconds = self.limits.function_seconds
        too_slow = TimeLimitExceeded(f"It took more than {seconds:g} s (limits.function_seconds).")
        located(wsdl, self.remotes)
        if (found := self.read.get(wsdl)) is None:
            try:
                with self.place(cancellation), cancellation.or_after(seconds, too_slow) as in_time:
                    found = self.read[wsdl] = operations(wsdl, self.remotes, in_time)
            except GdsError as error:
                cancellation.check()
                kind = SourceFailed if isinstance(error, TransferFailed) else type(error)
                raise kind(f"The functions of {wsdl} cannot be imported: {error.message}", hint=error.hint) from None
        return found

    def called_by(self, sql: str, cancellation: Cancellation) -> list[WebFunction]:
        """A query that calls only the engine's own functions reads no WSDL."""
        names = {name for name, _ in calls(outline(sql))} - vocabulary().taken if self.wsdls or self.lost else set()
        if not names:
            return []
        named, failures = self._named(cancellation)
        return [it for name in sorted(names) if (it := self._function(name, named, failures))]

    def service_data(self, tag: str, cancellation: Cancellation) -> Iterator[Element]:
        """One for each WSDL."""
        named, failures = self._named(cancellation)
        for wsdl in dict.fromkeys(self.wsdls):
            if wsdl in failures:
                yield element(tag, attributes={"wsdl": wsdl, "unusable": failures[wsdl].message})
            else:
                entries = (self._listed(_Entry(wsdl, it), named) for it in self.read[wsdl])
                yield element(tag, *entries, attributes={"wsdl": wsdl})

    def _named(self, cancellation: Cancellation) -> tuple[dict[str, list[_Entry]], dict[str, GdsError]]:
        """The operations by each of their names, and by WSDL why it could not be read."""
        named: dict[str, list[_Entry]] = {}
        failures: dict[str, GdsError] = {
            it: ServerRestarted(
                f"The session lost the functions of {it} when its server stopped.", hint="Import it again."
            )
            for it in self.lost
        }
        for wsdl in dict.fromkeys(self.wsdls):
            try:
                entries = [_Entry(wsdl, it) for it in self.load(wsdl, cancellation)]
            except GdsError as error:
                cancellation.check()
                failures[wsdl], entries = error, []
            for entry in entries:
                for name in set(entry.names) - vocabulary().taken:
                    if not any(map(entry.is_same, others := named.setdefault(name, []))):
                        others.append(entry)
        return named, failures

    def _function(self, name: str, named: dict[str, list[_Entry]], failures: dict[str, GdsError]) -> WebFunction | None:
        """Where there is none, the engine says so."""
        key = name if name in named else name.removesuffix(AS_TEXT)
        if not (entries := named.get(key)):
            if failures:
                raise min(failures.values(), key=lambda it: isinstance(it, AddressRefused))
            return None
        entry, *others = entries
        if others:
            full = [it.names[1] for it in entries if len(named.get(it.names[1], ())) == 1]
            raise SqlError(
                f"{name}() could be an operation of {' or '.join(it.wsdl for it in entries)}.",
                hint=f"Write {' or '.join(full)}." if full else "Import only one of them.",
            )
        if isinstance(operation := entry.operation, UnusableOperation):
            raise SqlError(f"The operation {operation.name} of {entry.wsdl} is no function: {operation.reason}.")
        for wsdl, failure in failures.items():
            if key != entry.names[1] and self._may_use(wsdl):
                hint = f"It may have an operation {key} too. For that of {entry.wsdl}, write {entry.names[1]}."
                raise type(failure)(failure.message, hint=hint)
        try:
            address, http = located(operation.url, self.remotes)
        except AddressRefused as error:
            raise AddressRefused(f"{name}() cannot be called: {error.message}", hint=error.hint) from None
        limits = self.limits
        return WebFunction(name, operation, address, http, limits.function_seconds, limits.function_calls, key != name)

    def _may_use(self, wsdl: str) -> bool:
        try:
            return bool(located(wsdl, self.remotes))
        except AddressRefused:
            return False

    def _listed(self, entry: _Entry, named: dict[str, list[_Entry]]) -> Element:
        operation = entry.operation
        attributes: dict[str, object] = {"service": operation.service, "operation": operation.name}
        names = [name for name in entry.names if len(named.get(name, ())) == 1]
        try:
            if isinstance(operation, UnusableOperation):
                raise SqlError(operation.reason)
            if not names:
                raise SqlError("its names are also those of other functions")
            located(operation.url, self.remotes)
        except (SqlError, AddressRefused) as error:
            return element(TYPES("function"), attributes=attributes | {"unusable": error.message})
        parameters = ", ".join(f"{it.name} {KINDS[it.type]}" for it in operation.parameters)
        signature = f"{names[0]}({parameters}) returns {KINDS[operation.result.type]}"
        return element(TYPES("function"), signature, attributes=attributes | {"name": names[0]})
