"""Takes each call to the server of the cluster that holds its service."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio
import starlette.responses
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from gds.container.access.caller import Caller
from gds.container.calls import peers
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Instance
from gds.container.ogsi.takeover import HeldByPeer
from gds.container.state.lease import ClusterPeer
from gds.errors import GdsError, ServerUnavailable
from gds.server.calling import call_on
from gds.server.relay import BROKEN, Relay
from gds.server.replies import EarlyFailure
from gds.server.routes import Response
from gds.soap import addresses

_SECONDS_BETWEEN_TRIES = 0.25


class Forwarder:
    """The choice between this server and a peer. `own_headers` are those that the HTTP server adds to a reply."""

    def __init__(self, container: Container, own_headers: Collection[str]) -> None:
        self._container = container
        self._lease = container.lease
        self._own_headers = [name.lower().encode() for name in ("date", *own_headers)]

    async def answer(
        self,
        path: str,
        here: ASGIApp,
        failure: Callable[[GdsError], Response],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        """`here` answers the call, unless a peer holds the service at `path`."""
        path, _ = addresses.split_stream(path)
        if (proof := Headers(scope=scope).get(peers.HEADER)) is not None:
            await self._answer_peer(proof, path, here, scope, receive, send)
            return
        # By then the lease of a holder that is dead has lapsed.
        deadline = time.monotonic() + 2 * self._lease.seconds + 1
        while peer := await self._holder_of(path):
            relay = Relay(peer, scope)
            try:
                if await relay.open(self._lease.seconds / 3):
                    if not await self._carry(relay, peer, receive, send):
                        await EarlyFailure(failure(_lost()))(scope, receive, send)
                    return
            finally:
                await relay.close()
            if time.monotonic() > deadline:
                await EarlyFailure(failure(_silent()))(scope, receive, send)
                return
            await anyio.sleep(_SECONDS_BETWEEN_TRIES)
        with self._counting_call(path):
            await here(scope, receive, send)

    async def _answer_peer(
        self, proof: str, path: str, here: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Such a call is never forwarded again."""
        claim: dict[str, Any] | None = peers.claim_in(proof, self._lease.fence.secret, scope["method"], scope["path"])
        answer = here
        if claim is None:
            answer = EarlyFailure(Response(b"Only the site's own servers may send GDS-Sibling.\n", 403))
        elif "is_question" in claim:
            answer = starlette.responses.Response(status_code=421 if await self._holder_of(path) else 204)
        elif "caller" in claim:
            scope[peers.CALLER] = Caller(**claim["caller"])
        else:
            # The edge judges the call's credentials, and its proxy's headers, as if it had come straight here.
            scope.update(client=claim["client"] and tuple(claim["client"]), scheme=claim["scheme"])
        with self._counting_call(path if claim else ""):
            await answer(scope, receive, send)

    async def _holder_of(self, path: str) -> ClusterPeer | None:
        """None if this server answers, even if only with a fault."""
        container = self._container
        if not (container.state.is_shared and path.startswith(addresses.SERVICES)):
            return None
        if container.find_local(path) and not container.is_draining:
            return None
        return await call_on(container.threads, lambda: self._look_up(path))

    def _look_up(self, path: str) -> ClusterPeer | None:
        with suppress(GdsError):
            try:
                service = self._container.find(path)
            except HeldByPeer as held:
                return held.peer
            if self._container.is_draining and not isinstance(service, Instance):
                return self._lease.successor()
        return None

    async def _carry(self, relay: Relay, peer: ClusterPeer, receive: Receive, send: Send) -> bool:
        """False if the caller still needs a reply. One that is left unfinished drops the connection, as it should."""
        has_gone = False

        async def carry_request() -> None:
            nonlocal has_gone
            await relay.carry_request(receive)
            has_gone = True
            tasks.cancel_scope.cancel()

        async def watch_lease() -> None:
            """A holder that is frozen, or cut off, closes no connection."""
            while True:
                await anyio.sleep(self._lease.seconds / 3)
                with suppress(GdsError):
                    if not await call_on(self._container.threads, lambda: self._lease.peer(peer.lease)):
                        # One that has left in good order may still have the end of its reply on the way.
                        tasks.cancel_scope.deadline = anyio.current_time() + self._lease.seconds / 3
                        return

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(carry_request)
            tasks.start_soon(watch_lease)
            with suppress(*BROKEN):
                await relay.carry_reply(send, self._own_headers, self._container.limits.query_seconds)
            tasks.cancel_scope.cancel()
        return relay.has_replied or has_gone

    @contextmanager
    def _counting_call(self, path: str) -> Iterator[None]:
        """So that a drain waits for the call."""
        if not isinstance(service := self._container.find_local(path), Instance):
            yield
            return
        service.calls += 1
        try:
            yield
        finally:
            service.last_called = time.monotonic()
            service.calls -= 1


def _silent() -> GdsError:
    return ServerUnavailable(
        "The server that holds this service does not answer, so the call was not made.",
        hint="Try again. If this lasts, the site's owner should check server.peer_url.",
    )


def _lost() -> GdsError:
    return ServerUnavailable(
        "The server that holds this service was lost during the call, which may or may not have taken effect.",
        hint="Look at the data. A request with a requestId can simply be sent again.",
    )
