"""The web service functions of one session, and which of them a name in a query means."""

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
from gds.services.federation.functions.soap_operation import Operation, UnusableOperation
from gds.services.federation.functions.web_function import AS_TEXT, WebFunction, locate_http
from gds.services.federation.functions.xsd_values import KINDS
from gds.services.federation.planning.token_tree import builtin_names, function_calls, token_tree
from gds.services.federation.settings import FederationLimits
from gds.transport.guard import Remotes

ListedOperation = Operation | UnusableOperation


@dataclass(frozen=True)
class _Entry:
    wsdl: str
    operation: ListedOperation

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
    """A session's functions, as one caller may use them."""

    wsdls: Sequence[str]
    remotes: Remotes
    limits: Limits
    # By WSDL, what the session has read. It holds no rights: the guard is asked again at each use.
    cache: MutableMapping[str, Sequence[ListedOperation]]
    # Those that the session had imported before its server stopped.
    lost: Sequence[str] = ()
    # Held while a process reads a WSDL.
    decoder_slot: Callable[[Cancellation], AbstractContextManager[object]] = nullcontext

    def load(self, wsdl: str, cancellation: Cancellation) -> Sequence[ListedOperation]:
        from gds.services.federation.functions.wsdl import read_operations

        seconds = FederationLimits.of(self.limits).function_seconds
        too_slow = TimeLimitExceeded(f"It took more than {seconds:g} s (limits.function_seconds).")
        locate_http(wsdl, self.remotes)
        if (found := self.cache.get(wsdl)) is None:
            try:
                with self.decoder_slot(cancellation), cancellation.or_after(seconds, too_slow) as in_time:
                    found = self.cache[wsdl] = read_operations(wsdl, self.remotes, in_time)
            except GdsError as error:
                cancellation.check()
                kind = SourceFailed if isinstance(error, TransferFailed) else type(error)
                raise kind(f"The functions of {wsdl} cannot be imported: {error.message}", hint=error.hint) from None
        return found

    def called_by(self, sql: str, cancellation: Cancellation) -> list[WebFunction]:
        """A query that calls only the engine's own functions reads no WSDL."""
        if not self.wsdls and not self.lost:
            return []
        if not (names := {name for name, _ in function_calls(token_tree(sql))} - builtin_names().taken):
            return []
        named, failures = self._by_name(cancellation)
        return [function for name in sorted(names) if (function := self._function(name, named, failures))]

    def service_data(self, tag: str, cancellation: Cancellation) -> Iterator[Element]:
        """One element for each WSDL."""
        named, failures = self._by_name(cancellation)
        for wsdl in dict.fromkeys(self.wsdls):
            if wsdl in failures:
                yield element(tag, attributes={"wsdl": wsdl, "unusable": failures[wsdl].message})
            else:
                entries = (self._describe(_Entry(wsdl, operation), named) for operation in self.cache[wsdl])
                yield element(tag, *entries, attributes={"wsdl": wsdl})

    def _by_name(self, cancellation: Cancellation) -> tuple[dict[str, list[_Entry]], dict[str, GdsError]]:
        """The operations by each of their names, and by WSDL why it could not be read."""
        named: dict[str, list[_Entry]] = {}
        failures: dict[str, GdsError] = {}
        for wsdl in self.lost:
            message = f"The session lost the functions of {wsdl} when its server stopped."
            failures[wsdl] = ServerRestarted(message, hint="Import it again.")
        for wsdl in dict.fromkeys(self.wsdls):
            try:
                entries = [_Entry(wsdl, operation) for operation in self.load(wsdl, cancellation)]
            except GdsError as error:
                cancellation.check()
                failures[wsdl], entries = error, []
            for entry in entries:
                for name in set(entry.names) - builtin_names().taken:
                    if not any(map(entry.is_same, others := named.setdefault(name, []))):
                        others.append(entry)
        return named, failures

    def _function(self, name: str, named: dict[str, list[_Entry]], failures: dict[str, GdsError]) -> WebFunction | None:
        """None if no service has it: the engine then reports the unknown function."""
        key = name if name in named else name.removesuffix(AS_TEXT)
        if not (entries := named.get(key)):
            if failures:
                raise min(failures.values(), key=lambda failure: isinstance(failure, AddressRefused))
            return None
        entry, *others = entries
        if others:
            full = [entry.names[1] for entry in entries if len(named.get(entry.names[1], ())) == 1]
            raise SqlError(
                f"{name}() could be an operation of {' or '.join(entry.wsdl for entry in entries)}.",
                hint=f"Write {' or '.join(full)}." if full else "Import only one of them.",
            )
        if isinstance(operation := entry.operation, UnusableOperation):
            raise SqlError(f"The operation {operation.name} of {entry.wsdl} is no function: {operation.reason}.")
        for wsdl, failure in failures.items():
            if key != entry.names[1] and self._may_use(wsdl):
                hint = f"It may have an operation {key} too. For that of {entry.wsdl}, write {entry.names[1]}."
                raise type(failure)(failure.message, hint=hint)
        try:
            address, http = locate_http(operation.url, self.remotes)
        except AddressRefused as error:
            raise error.replace(message=f"{name}() cannot be called: {error.message}") from None
        limits = FederationLimits.of(self.limits)
        return WebFunction(name, operation, address, http, limits.function_seconds, limits.function_calls, key != name)

    def _may_use(self, wsdl: str) -> bool:
        try:
            return bool(locate_http(wsdl, self.remotes))
        except AddressRefused:
            return False

    def _describe(self, entry: _Entry, named: dict[str, list[_Entry]]) -> Element:
        operation = entry.operation
        attributes: dict[str, object] = {"service": operation.service, "operation": operation.name}
        names = [name for name in entry.names if len(named.get(name, ())) == 1]
        try:
            if isinstance(operation, UnusableOperation):
                raise SqlError(operation.reason)
            if not names:
                raise SqlError("its names are also those of other functions")
            locate_http(operation.url, self.remotes)
        except (SqlError, AddressRefused) as error:
            return element(TYPES("function"), attributes=attributes | {"unusable": error.message})
        parameters = ", ".join(f"{parameter.name} {KINDS[parameter.type]}" for parameter in operation.parameters)
        signature = f"{names[0]}({parameters}) returns {KINDS[operation.result.type]}"
        return element(TYPES("function"), signature, attributes=attributes | {"name": names[0]})
