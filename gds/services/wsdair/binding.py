"""An operation in both styles: our WSDL sends its request as a document, and the standard's wraps it as an RPC."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from itertools import chain
from typing import TypeVar

from lxml import etree

from gds import markup
from gds.container.access.caller import Caller
from gds.container.ogsi.service import StreamedReply, operation
from gds.markup import Element

S = TypeVar("S")
Method = Callable[[S, Element, Caller], Element | StreamedReply]
Bound = Callable[[S, Element, Caller], bytes | StreamedReply]


def operation_for(request: Element, action: str) -> str:
    """As documents, all four property documents are asked for by one element, and the SOAPAction tells them apart."""
    name, meant = markup.local_name(request), action.rpartition("#")[2]
    if name == "GetDataResourcePropertyDocumentRequest" and meant.endswith("PropertyDocument"):
        return meant
    return name.removesuffix("Request")


def wsdair_operation(name: str) -> Callable[[Method[S]], Bound[S]]:
    """Mark a method as the operation of that name, which answers in the style of its request."""

    def bind(method: Method[S]) -> Bound[S]:
        @operation(name)
        @wraps(method)
        def answer(service: S, body: Element, caller: Caller) -> bytes | StreamedReply:
            request, start, end = body, b"", b""
            if markup.local_name(body) == name:
                request = next((child for child in body if markup.local_name(child).endswith("Request")), body)
                start, end = _wrapper(f"{name}Response", etree.QName(body).namespace)
            if isinstance(reply := method(service, request, caller), StreamedReply):
                chunks: Iterator[bytes] = chain([start], reply.chunks, [end])
                return replace(reply, chunks=chunks)
            return start + markup.serialise(reply) + end

        return answer

    return bind


def _wrapper(name: str, namespace: str | None) -> tuple[bytes, bytes]:
    name = f"rpc:{name}" if namespace else name
    declaration = markup.written_attributes({"xmlns:rpc": namespace or None})
    return f"<{name}{declaration}>".encode(), f"</{name}>".encode()
