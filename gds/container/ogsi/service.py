"""The GridService port type, which every service extends."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

from gds import markup
from gds.container.access.caller import Caller
from gds.container.access.control import AccessControl
from gds.container.ogsi import service_data
from gds.container.ogsi.service_data import ServiceData
from gds.core.settings import Limits
from gds.core.threads import Steps
from gds.errors import (
    BadMessage,
    ExpressionNotSupported,
    GdsError,
    NoSuchStream,
    NotAuthenticated,
    NotPermitted,
    ServiceNotDestroyed,
    TerminationTimeUnchanged,
    nearest,
)
from gds.markup import GDS, OGSI, XSI, Element, element
from gds.resources.sandbox.evaluation import Sandbox
from gds.soap.lifetime import Clock, TerminationWindow
from gds.soap.locator import Locator

Method = TypeVar("Method", bound=Callable[..., object])
T = TypeVar("T")
Query = Callable[[Element], Element]


class PendingWork(Protocol):
    """The work behind a reply, which has not begun. Reading the reply starts it."""

    def run_inline(self) -> Steps[bool]:
        """Do it with no thread of its own, and say whether it succeeded. If that takes long, someone must read."""

    def read_inline(self, read: Callable[[], T]) -> Steps[T]:
        """Once that has succeeded, have `read` take the reply. Nothing of it may be sent before the last step."""

    def start(self) -> None:
        """Have other threads do it."""


@dataclass(frozen=True)
class StreamedReply:
    """A reply that is produced while it is sent. Its chunks end without an error only if it is whole."""

    chunks: Iterator[bytes]
    media_type: str
    # Called when the caller has gone.
    abandon: Callable[[], None] = lambda: None
    has_failed: Callable[[], bool] = lambda: False
    pending: PendingWork | None = None


@dataclass(frozen=True)
class StreamedBody:
    """A body that is consumed while it is sent. Once its consumer has failed, all but `abandon` raise the cause."""

    write: Callable[[bytes], None]
    # Called when the body is whole. It returns the reply.
    finish: Callable[[], Element]
    # Called when the sender has gone before that.
    abandon: Callable[[], None]
    check: Callable[[], None]


class Host(Protocol):
    """What a service needs of the container that it lives in."""

    public_url: str
    access: AccessControl
    clock: Clock
    limits: Limits
    sandbox: Sandbox


def operation(name: str) -> Callable[[Method], Method]:
    """Mark a method as the SOAP operation of that name. It takes the request and its caller, and gives the reply."""

    def mark(method: Method) -> Method:
        method.operation_name = name  # type: ignore[attr-defined]
        return method

    return mark


def relayed(method: Method) -> Method:
    """Mark an operation that names an instance. If another server holds that, the whole call is passed on to it."""
    method.is_relayed = True  # type: ignore[attr-defined]
    return method


class GridService:
    """The base class of every service. By itself, one that lives as long as its site."""

    # Names the service's WSDL file, and the port type, binding and port in it.
    port: ClassVar[str]
    interfaces: ClassVar[tuple[str, ...]] = (OGSI("GridService"),)

    window = TerminationWindow()
    factory: "GridService | None" = None
    # The calls to it that are under way, and when the last one ended, by the monotonic clock.
    calls = 0
    last_called = 0.0

    def __init__(self, host: Host, path: str) -> None:
        self.host = host
        self.path = path
        self.handle = host.public_url + path
        self.locator = Locator((self.handle,), self.interfaces, self.port)

    @classmethod
    def operations(cls) -> dict[str, str]:
        """The name of the method behind each operation."""
        return {
            method.operation_name: name
            for ancestor in cls.__mro__
            for name, method in vars(ancestor).items()
            if hasattr(method, "operation_name")
        }

    @property
    def is_busy(self) -> bool:
        """Whether it has work that would be lost if the server stopped."""
        return False

    def operation_for(self, request: Element, action: str) -> str:
        """The operation that a message asks for. OGSI gives one several SOAPActions, so they are no guide."""
        return markup.local_name(request)

    def fault_for(self, error: GdsError) -> Element | None:
        """What a SOAP fault holds, if that is not an OGSI fault."""
        return None

    def admit(self, caller: Caller, operation: str) -> None:
        """Raise unless the caller may call that operation. GET and PUT of a stream count as getFully and putFully."""

    def admit_request(self, caller: Caller, request: Element) -> None:
        """The same for a SOAP call, whose arguments may matter too."""
        self.admit(caller, markup.local_name(request))

    def admits(self, caller: Caller) -> bool:
        """Whether the caller may see the service at all."""
        try:
            self.admit(caller, "findServiceData")
        except (NotAuthenticated, NotPermitted):
            return False
        return True

    def start(self) -> None:
        """Every service of the site is now in place."""

    def follow_settings(self) -> None:
        """Changed settings have come into force. Only a deployed service is told."""

    def stop(self) -> None:
        """The server is stopping, or the service has been withdrawn."""

    def stream(self, name: str, lossless: bool, caller: Caller) -> StreamedReply:
        raise NoSuchStream("Only a session has streams.")

    def upload(self, name: str, caller: Caller) -> StreamedBody:
        raise NoSuchStream("Only a session has streams.")

    def service_data(self, caller: Caller) -> ServiceData:
        """How to compute the values of each service data element. Subclasses add their own."""
        factory = self.factory
        return {
            OGSI("interface"): lambda tag: service_data.qnames(tag, self.interfaces),
            OGSI("serviceDataName"): lambda tag: service_data.qnames(tag, self.service_data(caller)),
            OGSI("factoryLocator"): lambda tag: [
                factory.locator.to_xml(tag) if factory else element(tag, attributes={XSI("nil"): True})
            ],
            OGSI("gridServiceHandle"): lambda tag: [element(tag, self.handle)],
            OGSI("gridServiceReference"): lambda tag: [self.locator.reference(tag)],
            OGSI("findServiceDataExtensibility"): lambda tag: service_data.inputs(tag, self.queries(caller)),
            OGSI("setServiceDataExtensibility"): lambda tag: service_data.inputs(tag, service_data.UPDATES),
            OGSI("terminationTime"): lambda tag: [self.termination_time(tag)],
        }

    def queries(self, caller: Caller) -> Mapping[str, Query]:
        """The expressions that findServiceData takes."""
        return {
            OGSI("queryByServiceDataNames"): lambda query: service_data.by_names(self.service_data(caller), query),
            GDS("queryByServiceDataXPath"): lambda query: service_data.by_xpath(
                self.service_data(caller), query, self.host.sandbox.for_user(caller.name)
            ),
        }

    def termination_time(self, tag: str = OGSI("currentTerminationTime")) -> Element:
        return self.window.to_xml(tag, self.host.clock())

    @operation("findServiceData")
    def find_service_data(self, request: Element, caller: Caller) -> Element:
        query, kind = expression(request, "queryExpression", self.queries(caller))
        return response(request, element(OGSI("result"), self.queries(caller)[kind](query)))

    @operation("setServiceData")
    def set_service_data(self, request: Element, caller: Caller) -> Element:
        update, _ = expression(request, "updateExpression", service_data.UPDATES)
        return response(request, element(OGSI("result"), service_data.update(self.service_data(caller), update)))

    @operation("requestTerminationAfter")
    def request_termination_after(self, request: Element, caller: Caller) -> Element:
        raise TerminationTimeUnchanged("This service lives as long as its site.")

    @operation("requestTerminationBefore")
    def request_termination_before(self, request: Element, caller: Caller) -> Element:
        raise TerminationTimeUnchanged("This service lives as long as its site.")

    @operation("destroy")
    def destroy(self, request: Element, caller: Caller) -> Element:
        raise ServiceNotDestroyed("This service lives as long as its site.")


def response(request: Element, *content: Element) -> Element:
    return element(OGSI(f"{markup.local_name(request)}Response"), *content)


def argument(request: Element, name: str) -> Element:
    if (found := markup.child(request, name)) is None:
        raise BadMessage(f"{markup.local_name(request)} needs a {name} element.", line=markup.line_of(request))
    return found


def expression(request: Element, name: str, supported: Iterable[str]) -> tuple[Element, str]:
    """The one element in an extensibility argument, and which of the supported ones it is."""
    holder = argument(request, name)
    if len(holder) != 1:
        raise BadMessage(f"{name} must hold exactly one element.", line=markup.line_of(holder))
    by_local_name = {tag.rpartition("}")[2]: tag for tag in supported}
    if (given := markup.local_name(holder[0])) not in by_local_name:
        raise ExpressionNotSupported(f"This service takes no '{given}' in {name}.", hint=nearest(given, by_local_name))
    return holder[0], by_local_name[given]
