"""The one way in which the server calls a service: in this process, at a cluster peer, or at a remote site.

The SOAP edge shares `invoke` and `record_refusal` with the `Link`, so every door admits and audits alike.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from gds import markup
from gds.builder import templates
from gds.container.access.caller import SITE, Caller
from gds.container.audit.record import AuditRecord, Outcome
from gds.container.calls.peers import PeerService
from gds.container.calls.remote_service import RemoteService
from gds.container.calls.remote_stream import RemoteStream
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Instance
from gds.container.ogsi.service import GridService, StreamedBody, StreamedReply
from gds.container.ogsi.takeover import HeldByPeer
from gds.container.state.lease import ClusterPeer
from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import BadMessage, GdsError, NoSuchService, ServiceHasTerminated
from gds.markup import OGSI, Element, element
from gds.soap import addresses, envelope
from gds.soap.proxies import ServiceProxy
from gds.transport.guard import Remotes

Reply = Element | bytes | StreamedReply

# A call that fails is recorded if it was denied, or is one of these. `POST` stands for a message that could not be
# read. Other operations only ask about a request that has its own record.
_ALWAYS_RECORDED = ("perform", "createService", "getRows", "POST")


@dataclass(frozen=True)
class Link:
    """One caller's way to services. Several threads may use it at once."""

    # None in a process that has no site, such as a Spark worker.
    container: Container | None
    caller: Caller
    # The other sites that the caller may use. Without them, only this site's services are in reach.
    remotes: Remotes | None = None
    # The caller's own token for another site. Without one, the remote's is sent.
    token: str = field(default="", repr=False)
    # It collects the names of this site's resources that have admitted the caller.
    resources_used: set[str] = field(default_factory=set)
    # Whether other servers must answer soon and briefly.
    is_short: bool = False
    # The path at which the caller came in, if refusals are to be recorded under that.
    door: str = ""
    # False for housekeeping, and for the inner calls of a request or a job, which records its own outcome.
    audits: bool = True
    # The remote services that it has called, for `clean_up`.
    _called: dict[str, RemoteService] = field(default_factory=dict, repr=False)

    def is_remote(self, handle: str) -> bool:
        return not (self.container and self.container.path_of(handle))

    def call(self, handle: str, request: Element, cancellation: Cancellation | None = None) -> Element:
        """The reply to an operation. A fault is raised."""
        service = self._find(handle, request)
        if isinstance(service, RemoteService):
            reply = service.call(request, cancellation or Cancellation(), is_short=self.is_short)
        elif cancellation and markup.local_name(request) == "findServiceData":
            reply = _parsed(self._invoke_aside(service, request, cancellation))
        else:
            reply = _parsed(self._invoke(service, request))
        self._note_use(handle)
        return reply

    def call_streaming(self, handle: str, request: Element) -> StreamedReply:
        """For an operation whose reply may be long. Another server's reply comes in its envelope."""
        if isinstance(service := self._find(handle, request), RemoteService):
            reply: Reply = service.call_streaming(request)
        else:
            reply = self._invoke(service, request)
        self._note_use(handle)
        if isinstance(reply, StreamedReply):
            return reply
        whole = reply if isinstance(reply, bytes) else markup.serialise(reply)
        return StreamedReply(iter([whole]), envelope.CONTENT_TYPE)

    def clean_up(self, handle: str, cancellation: Cancellation | None = None) -> None:
        """Destroy what the caller has made, even if they have since lost the right to use it."""
        request, service = element(OGSI("destroy")), self._called.pop(handle, None) or self._locate(handle)
        if isinstance(service, RemoteService):
            service.call(request, cancellation or Cancellation(), is_short=self.is_short)
        elif self.caller is SITE or (isinstance(service, Instance) and service.owner == self.caller.name):
            service.destroy(request, self.caller)
        else:
            self.call(handle, request, cancellation)

    def admitted(self, handle: str, operation: str) -> GridService:
        """A service in this process, if the caller may call that operation. Use it inside `auditing`."""
        self._site.access.check_is_current(self.caller)
        return self._site.admitted(self._path(handle), self.caller, operation)

    def check_admits(self, handle: str, operation: str) -> GridService | None:
        """For work that will call later. Only a service in this process is asked, and returned."""
        if isinstance(service := self._find(handle, operation), RemoteService):
            return None
        with self.auditing(handle, operation):
            service.admit(self.caller, operation)
        return service

    def download(self, handle: str, stream: str) -> StreamedReply:
        """A stream of a service in this process."""
        with self.auditing(handle, "getFully"):
            return self.admitted(handle, "getFully").stream(stream, False, self.caller)

    def remote_stream(self, handle: str, stream: str, *, write: bool, in_blocks: bool) -> RemoteStream | None:
        """A session's stream at another server, or None if the session is in this process."""
        if isinstance(service := self._find(handle, "putFully" if write else "getFully"), RemoteService):
            return RemoteStream(handle, stream, service, write=write, in_blocks=in_blocks and self.is_remote(handle))
        return None

    def rows(self, handle: str, stream: str, cancellation: Cancellation) -> Generator[bytes, None, None]:
        """A session's or a consumption's stream as lossless Arrow: the whole of it, or an error."""
        service = self._find(handle, "getFully")
        if isinstance(service, RemoteService):
            with (remote := RemoteStream(handle, stream, service, write=False)).raising_faults():
                yield from remote.read(True, cancellation)
            return
        with self.auditing(handle, "getFully"):
            service.admit(self.caller, "getFully")
            reply = service.stream(stream, True, self.caller)
        self._note_use(handle)
        with _abandoning(reply, cancellation):
            yield from reply.chunks

    def result(
        self, handle: str, document: Callable[[bool], bytes], cancellation: Cancellation
    ) -> Generator[bytes, None, None]:
        """Have a session perform a document that only reads, and give all of its one result, or an error.

        Another site's session takes one round trip. `document` is told whether the result is to be in the reply.
        """
        if self.is_remote(handle) and isinstance(service := self._locate(handle), RemoteService):
            with (remote := RemoteStream(handle, templates.STREAM, service, write=False)).raising_faults():
                yield from remote.result_of(document(True), cancellation)
        else:
            ServiceProxy(self, handle, cancellation).perform(document(False))
            yield from self.rows(handle, templates.STREAM, cancellation)

    def put(self, handle: str, stream: str, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        """Feed a session's inputStream, and await its request's outcome."""
        if isinstance(service := self._find(handle, "putFully"), RemoteService):
            with (remote := RemoteStream(handle, stream, service, write=True)).raising_faults():
                remote.write(chunks, cancellation)
        else:
            self._upload_here(service, stream, chunks, cancellation)

    def upload(self, handle: str, stream: str, chunks: Iterator[bytes], cancellation: Cancellation) -> Element:
        """Send a stream to any service that takes one. Unlike `put`, it cannot recover a reply that is lost."""
        if isinstance(service := self._find(handle, "putFully"), RemoteService):
            return service.upload(stream, chunks, cancellation)
        return self._upload_here(service, stream, chunks, cancellation)

    @contextmanager
    def auditing(self, handle: str, request: Element | str) -> Iterator[None]:
        """Record it if the block refuses that request or operation. Another server records its own refusals."""
        try:
            yield
        except GdsError as error:
            if self.audits and not self.is_remote(handle):
                record_refusal(self._site, self.caller, self._path(handle), request, error, self.door)
            raise

    @property
    def _site(self) -> Container:
        assert self.container
        return self.container

    def _path(self, handle: str) -> str:
        return self._site.path_of(handle) or ""

    def _find(self, handle: str, request: Element | str) -> GridService | RemoteService:
        """A peer takes our word for who is calling, so the credentials are checked before a call goes there."""
        if self.is_remote(handle):
            return self._locate(handle)
        with self.auditing(handle, request):
            self._site.access.check_is_current(self.caller)
            self._site.check_may_learn_of_absence(self._path(handle), self.caller)
            return self._locate(handle)

    def _locate(self, handle: str) -> GridService | RemoteService:
        if self.remotes and self.is_remote(handle):
            service = self._called[handle] = RemoteService.at(handle, self.remotes, self.token)
            return service
        holder = find_holder(self._site, path := self._path(handle))
        return PeerService.on(holder, path, self.caller) if isinstance(holder, ClusterPeer) else holder

    def _invoke(self, service: GridService, request: Element) -> Reply:
        with self.auditing(service.handle, request):
            if method := service.operations().get(name := service.operation_for(request, "")):
                reply = invoke(service, method, request, self.caller)
                if isinstance(reply, StreamedReply) and reply.pending:
                    # Our caller may never read the reply, and the request must still come to an end.
                    reply.pending.start()
                return reply
            service.admit(self.caller, name)
            raise BadMessage(f"This service has no operation '{name}'.")

    def _invoke_aside(self, service: GridService, request: Element, cancellation: Cancellation) -> Reply:
        """Service data cannot be cancelled, but our wait for it can."""
        cancellation.check()
        return cancellation.result_of(
            threads.submit(partial(self._invoke, service, request), "call", self._site.threads)
        )

    def _upload_here(
        self, service: GridService, stream: str, chunks: Iterator[bytes], cancellation: Cancellation
    ) -> Element:
        with self.auditing(service.handle, "putFully"):
            service.admit(self.caller, "putFully")
            body = service.upload(stream, self.caller)
        self._note_use(service.handle)
        with _abandoning(body, cancellation):
            for chunk in chunks:
                body.write(chunk)
            return body.finish()

    def _note_use(self, handle: str) -> None:
        path = self.container and self.container.path_of(handle)
        if path and path.startswith(addresses.factory("")) and not path.startswith(addresses.REGISTRY):
            self.resources_used.add(addresses.resource_in(path))


def invoke(service: GridService, method: str, request: Element, caller: Caller) -> Reply:
    """Admit the caller, and run the method behind an operation."""
    service.admit_request(caller, request)
    answer = getattr(service, method)
    try:
        reply: Reply = answer(request, caller)
    except HeldByPeer as held:
        if not hasattr(answer, "is_relayed"):
            raise
        return PeerService.on(held.peer, service.path, caller).call(request, Cancellation(), is_short=False)
    return reply


def record_refusal(
    container: Container, caller: Caller, path: str, request: Element | str, error: GdsError, door: str = ""
) -> None:
    """`request` is the SOAP body, or else names the operation. `door` is recorded in the place of `path`."""
    operation = request if isinstance(request, str) else markup.local_name(request)
    if operation in _ALWAYS_RECORDED or Outcome.of_refusal(error) is Outcome.DENIED:
        resource = name if (name := addresses.resource_in(path)) in container.access.settings.resources else None
        # No other part of a message is kept: its header holds credentials, and other operations carry data.
        document = None if isinstance(request, str) else request.find(".//{*}gridDataServicePerform")
        record = AuditRecord(caller.name, caller.address, resource, door or path, operation)
        container.audit.refuse(record, error, document)


def find_holder(container: Container, path: str) -> GridService | ClusterPeer:
    """The service if it is in this process, or else the peer that holds it. Nobody is admitted."""
    try:
        return container.find(path)
    except HeldByPeer as held:
        return held.peer


def is_known(container: Container, path: str) -> bool:
    """Whether any server of the site has a service there, or lately had."""
    try:
        with suppress(ServiceHasTerminated):
            find_holder(container, path)
    except NoSuchService:
        return False
    return True


def _parsed(reply: Reply) -> Element:
    if isinstance(reply, StreamedReply):
        with _abandoning(reply, Cancellation()):
            reply = b"".join(reply.chunks)
    return markup.parse(reply) if isinstance(reply, bytes) else reply


@contextmanager
def _abandoning(stream: StreamedReply | StreamedBody, cancellation: Cancellation) -> Iterator[None]:
    """Hang up on the stream if the block is cancelled or fails, as a caller over HTTP would."""
    try:
        with cancellation.calling(stream.abandon):
            yield
    except BaseException as error:
        stream.abandon()
        if isinstance(error, GdsError):
            cancellation.check()
        raise
