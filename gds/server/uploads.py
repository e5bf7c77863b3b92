"""Receives a body of any size at its consumer's pace, and gets a fault to a caller that is still sending."""

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gds.container.ogsi.service import StreamedBody
from gds.core.settings import MEGABYTE
from gds.server.streaming import on_a_thread

_SECONDS_BETWEEN_LOOKS = 0.25
_LINGERING_SECONDS = 2


async def receive_body(request: Request, upload: StreamedBody) -> None:
    """Returns only if the body was whole."""
    more = True
    try:
        while more:
            parts: list[bytes] = []
            size = 0
            # A hand-over costs more than a socket's worth of bytes. The consumer may fail while the sender is silent.
            with anyio.move_on_after(_SECONDS_BETWEEN_LOOKS):
                while more and size < MEGABYTE:
                    if (message := await request.receive())["type"] == "http.disconnect":
                        raise ClientDisconnect
                    parts.append(message.get("body", b""))
                    size, more = size + len(parts[-1]), message.get("more_body", False)
            if parts:
                await on_a_thread(upload.write, b"".join(parts))
            else:
                await on_a_thread(upload.check)
    except BaseException:
        upload.abandon()
        raise


class EarlyFault(Response):
    """A fault that may overtake its request's body.

    Closing at once could reset the connection before the fault is read. Never closing would leave a client that
    reads only after sending to send it all. So we discard the body for a moment, and then close.
    """

    def __init__(self, fault: Response) -> None:
        super().__init__(fault.body, fault.status_code, {**fault.headers, "Connection": "close"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with anyio.move_on_after(_LINGERING_SECONDS):
            while (await receive()).get("more_body"):
                pass
        await send({"type": "http.response.body", "body": b""})
