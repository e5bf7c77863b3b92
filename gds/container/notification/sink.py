"""A sink, as the server reaches it: through the outbound guard, as the subscriber."""

from contextlib import suppress
from functools import partial

from gds import markup
from gds.container.access.caller import Caller
from gds.container.access.control import AccessControl
from gds.core.cancellation import Cancellation
from gds.errors import AddressRefused, TransferFailed
from gds.markup import OGSI, Element, element
from gds.soap import envelope
from gds.transport.base import Address
from gds.transport.guard import Remotes
from gds.transport.http import Http

_HEADERS = {"Content-Type": envelope.CONTENT_TYPE, "SOAPAction": f'"{OGSI}#deliverNotification"'}
_SECONDS_TO_ANSWER = 10


class NotificationSink:
    """The address that gets a subscription's messages. Making one raises unless the subscriber may write there."""

    def __init__(self, url: str, subscriber: Caller, remotes: Remotes, access: AccessControl) -> None:
        remotes = remotes.for_user(subscriber.name, partial(access.may_use, subscriber))
        self._address = _locate(remotes, url)
        if not isinstance(transport := remotes.transport(self._address), Http):
            raise AddressRefused(f"{url} is not an HTTP address.")
        self._http = transport

    def deliver(self, values: Element, cancellation: Cancellation) -> None:
        """The operation is one-way, so only the status of the answer is read."""
        message = envelope.around(
            markup.serialise(element(OGSI("deliverNotification"), element(OGSI("message"), values)))
        )
        too_slow = TransferFailed(f"{self._address} did not answer in {_SECONDS_TO_ANSWER} s.")
        with (
            cancellation.or_after(_SECONDS_TO_ANSWER, too_slow) as in_time,
            self._http.converse("POST", self._address, in_time, message, _HEADERS) as answer,
        ):
            if not answer.is_success:
                raise TransferFailed(f"{self._address} answered {answer.status_code} {answer.reason_phrase}.")


def _locate(remotes: Remotes, url: str) -> Address:
    try:
        return remotes.locate(url, write=True)
    except AddressRefused:
        # Unlike a file, a sink may end in a slash, or be the very address of its remote.
        with suppress(AddressRefused):
            address = remotes.locate(url)
            if "//" not in address.path and address.remote in {root.remote for root in remotes.writable()}:
                return address
        raise
