"""What an activity is: an element, its schema, its links to others, and `run`."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

from gds import markup
from gds.container.access.caller import Caller
from gds.container.audit.record import AuditedStream
from gds.container.ogsi.container import Container
from gds.container.staging import Staging
from gds.core import settings
from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.limits.memory import Reservation
from gds.core.settings import Limits
from gds.markup import Element
from gds.resources.base import Resource
from gds.resources.relational import Database, is_relational
from gds.resources.sandbox.evaluation import Sandbox
from gds.rows import Column, Rows, RowWriter
from gds.rows.formats.base import Content, Format, ReadContext, WriteOptions
from gds.transport.guard import Remotes


@dataclass(frozen=True, eq=False)
class Input:
    """One reading of the output called `source`."""

    source: str
    line: int | None = None
    takes_rows: bool = True
    # Whether it reads rows as rows, so that any format will do. Bytes are then decoded by `format` and `options`.
    wants_rows: bool = False
    format: Format | None = None
    options: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, link: Element, *, takes_rows: bool = True, wants_rows: bool = False) -> "Input":
        return cls(link.get("from", ""), markup.line_of(link), takes_rows, wants_rows)


@dataclass(frozen=True, eq=False)
class Output:
    """Rows if it has a format, else bytes."""

    name: str
    line: int | None = None
    base64: bool = False
    format: Format | None = None
    options: WriteOptions = field(default_factory=WriteOptions)
    # Whether each chunk is a value of its own, such as one token.
    items: bool = False
    # If set, it has items exactly when this input has.
    follows: Input | None = None
    # Whether it is a short report of a write. In the background it need not be read, and holds only after the commit.
    receipt: bool = False
    # Whether it is a receipt that holds at once, and for whose sake alone no caller is kept waiting.
    aside: bool = False

    @classmethod
    def of(cls, node: Element, row_format: Format | None = None) -> "Output":
        options = WriteOptions(node.get("asText", "false").strip(), markup.is_true(node, "lossless"))
        return cls(node.get("name", ""), markup.line_of(node), "encoding" in node.attrib, row_format, options)

    @classmethod
    def receipt_of(cls, activity: Element, child: str) -> "Output":
        """The output that the child names. Without the child, it has the activity's own name."""
        node = markup.child(activity, child)
        return replace(cls.of(activity if node is None else node), receipt=True)

    @property
    def content(self) -> Content:
        if self.base64:
            return Content.BINARY
        return self.format.content if self.format else Content.TEXT

    @property
    def media_type(self) -> str:
        return self.format.media_type if self.format else "application/octet-stream"


@dataclass(frozen=True)
class Result:
    """An output that goes to the caller: in the reply or, if `pulled`, as a stream."""

    name: str
    input: Input
    pulled: bool = False


class Sink(Protocol):
    """A write that is not yet visible. It is committed only when the whole request has succeeded."""

    def commit(self) -> None: ...

    def abort(self) -> None: ...


@dataclass(frozen=True)
class Scope:
    """What the activities of one request work with: the resource and the remotes, as its caller may use them."""

    name: str
    resource: Resource
    settings: settings.Resource
    container: Container
    remotes: Remotes
    staging: Staging
    spool: Spool
    formats: dict[str, Format]
    caller: Caller
    # The path of the session that has the request, if it has one.
    service: str = ""

    def check_writable(self) -> None:
        self.container.access.check_write(self.caller, self.name, self.settings)

    def check_rights(self, *, writes: bool) -> None:
        """That the caller may still do all that was planned in this scope."""
        access = self.container.access
        access.check_is_current(self.caller)
        access.check_read(self.caller, self.name)
        if writes:
            self.check_writable()
        access.check_still_uses(self.caller, self.remotes)
        self.check_settings()

    def check_settings(self) -> None:
        """That the site still reaches the resource in the same way for the caller."""
        self.container.access.check_still_serves(self.caller, self.name, self.settings)

    def sources_read(self) -> list[AuditedStream]:
        """For the audit record: what the resource itself has fetched from elsewhere for the request."""
        return []

    @property
    def limits(self) -> "Limits":
        return self.container.limits

    @property
    def sandbox(self) -> Sandbox:
        return self.container.sandbox.for_user(self.caller.name, self.service)

    def row_input(self, link: Element) -> Input:
        """An element of the group `dai:rowInput`, whose name picks the format."""
        options = {str(name): str(value) for name, value in link.items() if name != "from"}
        return replace(Input.of(link, wants_rows=True), format=self.formats[markup.local_name(link)], options=options)

    def row_output(self, activity: Element) -> Output:
        """The activity's last child, whose name picks the format."""
        return Output.of(activity[-1], self.formats[markup.local_name(activity[-1])])


class Context(Protocol):
    """A running activity's view of its request. Every call raises once the request is cancelled."""

    @property
    def cancellation(self) -> Cancellation: ...

    def read(self, link: Input) -> Iterator[bytes]:
        """The chunks end only if the producer succeeded. Rows arrive encoded in their output's format."""

    def source_of(self, link: Input) -> Output:
        """The output that the link reads."""

    def wait_for(self, link: Input) -> None:
        """Return when the input has begun."""

    def read_rows(self, link: Input, expected: Sequence[Column] | None = None) -> Rows:
        """Rows as they are, or decoded from bytes. `expected` are the columns of the table that they are for."""

    def read_values(self, link: Input) -> Rows | Iterator[bytes]:
        """Rows if the link wants them and they are recognisable; else each item, or the whole input as one."""

    def read_at_most(self, link: Input, setting: str) -> Iterator[bytes]:
        """As `read`, but fails past the megabytes of the limit with that name."""

    def read_whole(self, link: Input) -> bytes:
        """A small input, such as a stylesheet."""

    def reservation(self) -> Reservation:
        """For a value that the activity gathers in memory. It is released when the activity ends."""

    def unpacking(self) -> ReadContext:
        """What an activity that decompresses one input works with."""

    def tallied(self, link: Input, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """For a delivery that encodes rows itself: the audit record gets the size and checksum of these chunks."""

    def write(self, output: Output, chunk: bytes) -> None: ...

    def rows(self, output: Output) -> RowWriter: ...

    def wants_rows(self, output: Output) -> bool:
        """Whether all its readers want rows. They recognise lossless Arrow, whatever format they name."""

    def turn(self) -> AbstractContextManager[Any]:
        """The resource, once the activities before this one are done with it.

        From a request's first write on, and for an activity that `writes`, it is the transaction instead.
        """

    def hold(self, sink: Sink) -> None:
        """Commit or abort the sink with the request."""


class Activity:
    """One step of a request, made from an element that is valid by `schema`.

    Making one checks all that needs no connection.
    """

    element: ClassVar[str]
    # The content of the element's xsd:sequence, with the prefixes `xsd` and `dai` (see wsdl/perform.xsd).
    schema: ClassVar[str]
    # The kind of resource that it takes a turn at, as a class or a runtime-checkable protocol.
    needs: ClassVar[type | None] = None
    # The children whose text `read_texts` can take anew, so that a checked plan is used again. It is not inherited.
    variable_texts: ClassVar[tuple[str, ...]] = ()

    inputs: tuple[Input, ...] = ()
    outputs: tuple[Output, ...] = ()
    results: tuple[Result, ...] = ()
    # What it replaces, such as a file's address. No two activities of a request may replace the same thing.
    replaces: str | None = None
    # Whether it changes the resource, and whether that change commits by itself, so that no other can go with it.
    writes: bool = False
    stands_alone: bool = False
    # Whether the caller must be answered before it can finish.
    in_background: bool = False
    # Whether it pulls from or pushes to another session, whose request waits for it.
    transfers: ClassVar[bool] = False
    # The sandbox's processes that it uses at once.
    processes: int = 0
    # If it is a stream, the users besides the session's owner who may be at its other end.
    guests: tuple[str, ...] = ()
    # For the audit record: where outside the request its outputs come from, or its inputs go.
    origin: str | None = None
    destination: str | None = None

    def __init__(self, node: Element, scope: Scope) -> None:
        self.name = node.get("name", "")
        self.line = markup.line_of(node)
        self.scope = scope

    @classmethod
    def applies_to(cls, resource: Resource) -> bool:
        if cls.needs is Database and cls.writes:
            return is_relational(resource)
        return not cls.needs or isinstance(resource, cls.needs)

    @property
    def links(self) -> list[Input]:
        return [*self.inputs, *(result.input for result in self.results)]

    def read_texts(self, node: Element) -> None:
        """Take up an element that differs from the activity's own only in its `variable_texts`."""

    def release_content(self) -> None:
        """Once the request is over, drop what a subclass has taken from the document."""
        for name in vars(self).keys() - vars(Activity).keys() - {"name", "line", "scope"}:
            delattr(self, name)

    def run(self, context: Context) -> None:
        """Do the work, on a thread of its own. Returning ends the outputs; raising fails the request."""


class InputActivity(Activity):
    """An activity whose output a sender writes, on the sender's thread, so that a full pipe slows the sender."""

    in_background = True

    _context: Context

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._open, self._ended = threading.Event(), threading.Event()

    def run(self, context: Context) -> None:
        self._context = context
        self._open.set()
        await_event(self._ended, context.cancellation)

    def write(self, chunk: bytes, cancellation: Cancellation) -> None:
        await_event(self._open, cancellation)
        self._context.write(self.outputs[0], chunk)

    def release_content(self) -> None:
        """It has none, and a sender may still ask how it ended."""

    def end(self) -> None:
        self._ended.set()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()


def await_event(event: threading.Event, cancellation: Cancellation) -> None:
    """Cancellation also sets the event, which must therefore serve one request only."""
    with cancellation.calling(event.set):
        event.wait()
    cancellation.check()
