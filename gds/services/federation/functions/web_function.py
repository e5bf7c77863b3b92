"""A SQL function that calls an operation of a web service."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import httpx

from gds import markup
from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE
from gds.errors import (
    AddressRefused,
    BadMessage,
    GdsError,
    LimitExceeded,
    SourceFailed,
    TimeLimitExceeded,
    TransferFailed,
    ValueDoesNotFit,
    to_public_error,
)
from gds.resources.duckdb.values import TYPES
from gds.rows import Kind
from gds.services.federation.functions import xsd_values
from gds.services.federation.functions.soap_operation import Operation, fault_in
from gds.services.federation.plan import Arguments
from gds.transport.base import Address
from gds.transport.guard import Remotes
from gds.transport.http import Http, short_body

# The end of the name under which a function gives its result as the service wrote it.
AS_TEXT = "_as_text"
LONGEST_ARGUMENT = MEGABYTE
_CONCURRENT_CALLS = 8
_SHOWN_CHARACTERS = 60


def locate_http(url: str, remotes: Remotes) -> tuple[Address, Http]:
    if not url.lower().startswith(("http://", "https://")):
        raise AddressRefused(f"{url} is not an HTTP address.")
    http = remotes.transport(address := remotes.locate(url))
    assert isinstance(http, Http)
    return address, http


@dataclass(frozen=True)
class WebFunction:
    """A `plan.Function` that makes one SOAP request for each call."""

    name: str
    operation: Operation
    address: Address
    http: Http = field(repr=False)
    seconds: float
    most_calls: int
    as_text: bool = False

    @property
    def parameters(self) -> list[Kind]:
        return [xsd_values.KINDS[parameter.type] for parameter in self.operation.parameters]

    @property
    def result(self) -> Kind:
        return Kind.TEXT if self.as_text else xsd_values.KINDS[self.operation.result.type]

    @property
    def result_type(self) -> str:
        decimal = f"DECIMAL({xsd_values.PRECISION},{xsd_values.SCALE})"
        return decimal if self.result is Kind.DECIMAL else TYPES[self.result]

    def describe(self, arguments: Arguments) -> str:
        return f"The call {self.name}({', '.join(map(_abbreviate, arguments))}) of the service {self.address}"

    def call(self, calls: Sequence[Arguments], cancellation: Cancellation) -> list[str | None]:
        shared = Cancellation()

        def call(arguments: Arguments) -> str | None:
            try:
                return self._call(arguments, shared)
            except Exception as error:
                cause = to_public_error(error)
                kind = SourceFailed if isinstance(cause, BadMessage | TransferFailed) else type(cause)
                shared.cancel(kind(f"{self.describe(arguments)} failed: {cause.message}", hint=cause.hint))
                return None

        def stop() -> None:
            shared.cancel(cancellation.reason or GdsError("The query has ended."))

        with cancellation.calling(stop), threads.executor(_CONCURRENT_CALLS, "function") as executor:
            results = list(executor.map(call, calls))
        shared.check()
        return results

    def _call(self, arguments: Arguments, cancellation: Cancellation) -> str | None:
        too_slow = TimeLimitExceeded(f"It took more than {self.seconds:g} s (limits.function_seconds).")
        with cancellation.or_after(self.seconds, too_slow) as in_time:
            request, headers = self._request(arguments), self.operation.headers()
            with self.http.converse("POST", self.address, in_time, request, headers) as response:
                reply = short_body(response, self.address)
        text = self._result_in(reply, response)
        if text is None or self.as_text:
            return text
        try:
            return xsd_values.from_xml(self.operation.result.type, text)
        except ValueError as reason:
            raise ValueDoesNotFit(
                f"Its result {_abbreviate(text)} cannot be taken exactly: {reason}.",
                hint=f"{self.name}{AS_TEXT}() gives the result as the service wrote it.",
            ) from None

    def _request(self, arguments: Arguments) -> bytes:
        values = []
        for part, text in zip(self.operation.parameters, arguments, strict=True):
            if len(text) > LONGEST_ARGUMENT:
                raise LimitExceeded(f"Its argument '{part.name}' has more than {LONGEST_ARGUMENT} characters.")
            try:
                values.append(xsd_values.to_xml(part.type, text))
            except ValueError as reason:
                raise ValueDoesNotFit(
                    f"Its argument '{part.name}' cannot go as an xsd:{part.type}: {reason}."
                ) from None
        return self.operation.request(values)

    def _result_in(self, reply: bytes, response: httpx.Response) -> str | None:
        refusal = SourceFailed(f"It answered {response.status_code} {response.reason_phrase}.")
        is_ok = response.status_code == httpx.codes.OK
        try:
            envelope = markup.parse(reply, response.charset_encoding)
        except BadMessage as error:
            raise SourceFailed(f"Its reply cannot be read. {error.message}") if is_ok else refusal from None
        if fault := fault_in(envelope):
            raise SourceFailed(f"It answered with the fault: {fault[:1000]}")
        if not is_ok:
            raise refusal
        return self.operation.result_in(envelope)


def _abbreviate(text: str) -> str:
    return repr(text[:_SHOWN_CHARACTERS]) + "..." * (len(text) > _SHOWN_CHARACTERS)
