"""Reads a service's operations from its WSDL, through zeep and the outbound guard."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from io import BytesIO
from typing import Any

from zeep import Settings, xsd
from zeep.wsdl import Document
from zeep.wsdl.bindings import Soap11Binding, Soap12Binding
from zeep.xsd.types import builtins

from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE
from gds.errors import GdsError, LimitExceeded, SourceFailed
from gds.markup import SOAP
from gds.rows.formats.reading import decoder_process
from gds.services.federation.functions.soap_operation import SOAP_12, MessagePart, Operation, UnusableOperation
from gds.services.federation.functions.web_function import locate_http
from gds.services.federation.functions.xsd_values import KINDS
from gds.transport.guard import Remotes

# Of a WSDL together with all that it imports.
_MOST_DOCUMENTS, _MOST_MEGABYTES = 100, 8
_MOST_MEMORY_MEGABYTES = 768
# What zeep derives complex types, lists and unions from.
_VAGUE = (None, "anyType", "anySimpleType")


def read_operations(url: str, remotes: Remotes, cancellation: Cancellation) -> list[Operation | UnusableOperation]:
    """Where several ports of a service offer an operation, the first that can be called is taken."""
    bounds = decoder_process.DecoderLimits(cancellation, _MOST_MEMORY_MEGABYTES)
    (found,) = decoder_process.decode(partial(_parse, url), _Loader(remotes, cancellation), bounds, [__name__])
    return list(found)


def _parse(url: str, loader: Any) -> Iterator[decoder_process.Decoded]:
    """In the capped process: zeep expands groups that refer to groups, so a few kilobytes can take any memory."""
    found: dict[tuple[str, str], Operation | UnusableOperation] = {}
    try:
        # Given a name, zeep might take it for a file's.
        document = Document(BytesIO(loader.load(url)), loader, url, Settings(forbid_dtd=True))
        for operation in _operations_in(document):
            if not isinstance(found.get(key := (operation.service, operation.name)), Operation):
                found[key] = operation
    except (GdsError, MemoryError):
        raise
    # zeep meets a faulty document with errors of every class.
    except Exception as error:
        raise SourceFailed(f"It is no WSDL that can be read ({type(error).__name__}: {str(error)[:300]}).") from None
    if not found:
        raise SourceFailed("It describes no operation of a SOAP service.")
    yield decoder_process.Decoded(list(found.values()))


class _Loader:
    """The part of a transport that zeep needs to read a WSDL."""

    def __init__(self, remotes: Remotes, cancellation: Cancellation) -> None:
        self._remotes, self._cancellation = remotes, cancellation
        self._documents = self._bytes = 0

    def load(self, url: str) -> bytes:
        self._documents += 1
        content = bytearray()
        chunks: Any = self._remotes.read(locate_http(url, self._remotes)[0], self._cancellation)
        with closing(chunks):
            for chunk in chunks:
                content += chunk
                self._bytes += len(chunk)
                if self._documents > _MOST_DOCUMENTS or self._bytes > _MOST_MEGABYTES * MEGABYTE:
                    most = f"{_MOST_DOCUMENTS} documents or {_MOST_MEGABYTES} MB"
                    raise LimitExceeded(f"With its imports, it is more than {most}.")
        return bytes(content)


def _operations_in(document: Any) -> Iterator[Operation | UnusableOperation]:
    for service in document.services.values():
        for port in service.ports.values():
            if type(port.binding) in (Soap11Binding, Soap12Binding):
                for name, operation in port.binding.all().items():
                    try:
                        yield _operation(service.name, port, operation)
                    except ValueError as reason:
                        yield UnusableOperation(service.name, name, str(reason))


def _operation(service: str, port: Any, operation: Any) -> Operation:
    if not (url := (port.binding_options or {}).get("address")):
        raise ValueError("its port has no address")
    action = operation.soapaction or ""
    if not (action.isascii() and action.isprintable()) or '"' in action:
        raise ValueError("its soapAction is not a URI")
    if operation.output is None or operation.output.body is None:
        raise ValueError("it has no result")
    parameters, results = _parts(operation.input, "parameter"), _parts(operation.output, "result")
    if len(results) != 1:
        raise ValueError(f"it has {len(results) or 'no'} results")
    soap = SOAP if isinstance(port.binding, Soap11Binding) else SOAP_12
    reply_tag = None if operation.style == "rpc" else operation.output.body.qname.text
    request_tag = operation.input.body.qname.text
    return Operation(service, operation.name, url, soap, action, request_tag, reply_tag, parameters, results[0])


def _parts(message: Any, role: str) -> list[MessagePart]:
    body = message and message.body
    if body is None or message._is_body_wrapped or not isinstance(body.type, xsd.ComplexType):
        raise ValueError("it is neither document/literal wrapped nor rpc")
    if any(attribute.required for _, attribute in body.type.attributes if isinstance(attribute, xsd.Attribute)):
        raise ValueError(f"a {role} is an attribute")
    return [part for _, content in body.type.elements_nested for part in _flatten(content, role)]


def _flatten(content: Any, role: str) -> Iterator[MessagePart]:
    if isinstance(content, xsd.Sequence | xsd.All) and content.max_occurs == 1:
        for member in content:
            yield from _flatten(member, role)
        return
    if not isinstance(content, xsd.Element) or content.qname is None:
        raise ValueError(f"its {role}s are not a plain sequence of elements")
    if content.max_occurs != 1:
        raise ValueError(f"its {role} '{content.name}' is a list")
    # zeep makes a restriction a subclass of its base.
    bases = (base for base in type(content.type).__mro__ if base in builtins._types)
    name = next((str(base._default_qname.localname) for base in bases), None)
    if name not in KINDS:
        problem = f"is an xsd:{name}, which has no SQL type here" if name not in _VAGUE else "is not of a simple type"
        raise ValueError(f"its {role} '{content.name}' {problem}")
    yield MessagePart(content.qname.text, name, content.min_occurs == 0)
