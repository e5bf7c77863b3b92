"""Calls whose messages we write ourselves, such as a job's rules, which the service checks and explains."""

from collections.abc import Iterator

import requests

from gds import markup
from gds.client.channel import refusal
from gds.client.http import packs_for
from gds.client.stub import OPERATION_TIMEOUT, RESULT_TIMEOUT, not_a_service, reaching
from gds.errors import BadMessage
from gds.markup import Element
from gds.soap import codings, envelope
from gds.soap.queries import by_names, finding

# No connection stays open. Closing the session instead would run urllib3's finalizer, in which a Ctrl-C is lost.
_CLOSE = {"Connection": "close"}
_HEADERS = {"Content-Type": envelope.CONTENT_TYPE, **_CLOSE}


def call(http: requests.Session, address: str, request: Element) -> Element:
    with reaching(address):
        message = envelope.around(markup.serialise(request))
        return _reply(address, http.post(address, message, headers=_HEADERS, timeout=OPERATION_TIMEOUT))


def put(http: requests.Session, address: str, chunks: Iterator[bytes]) -> None:
    body, headers = codings.upload(filter(None, chunks), packs=packs_for(address))
    with reaching(address):
        _reply(address, http.put(address, body, headers={**headers, **_CLOSE}, timeout=RESULT_TIMEOUT))


def _reply(address: str, response: requests.Response) -> Element:
    if response.status_code != requests.codes.ok:
        raise refusal(address, response)
    try:
        return envelope.body_of(markup.parse(response.content))
    except BadMessage:
        raise not_a_service(address, "its reply is no whole SOAP message", response.content) from None


def service_data(http: requests.Session, address: str, *names: str) -> list[Element]:
    return call(http, address, finding(by_names(*names))).findall("{*}result/*/*")
