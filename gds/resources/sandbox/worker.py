"""The child process. It reads and writes only its standard streams, as `protocol` describes.

A failure is a message on standard error and the exit status FAILED, BAD_DOCUMENT or OUT_OF_MEMORY.
"""

import ctypes
import errno
import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar

from lxml import etree

from gds.core import template
from gds.core.template import FAILED, OUT_OF_MEMORY, exit_now
from gds.errors import BadInput, GdsError
from gds.resources.sandbox import protocol
from gds.resources.sandbox.blocks import BlockTransform, Rowset, Transform

# A process that has held more than this is not kept for its session's next job.
_REUSABLE_MEGABYTES = 32
_KEPT_STYLESHEETS = 8
_STREAMED_BYTES = 1 << 19
_XSLT = "{http://www.w3.org/1999/XSL/Transform}"
_LONGEST_MESSAGE = 2000
# The elements of XSLT 1.0, each with its attributes.
_GRAMMAR = """
    apply-imports
    apply-templates select mode
    attribute name namespace
    attribute-set name use-attribute-sets
    call-template name
    choose
    comment
    copy use-attribute-sets
    copy-of select
    decimal-format name decimal-separator grouping-separator infinity minus-sign NaN percent per-mille zero-digit \
        digit pattern-separator
    element name namespace use-attribute-sets
    fallback
    for-each select
    if test
    import href
    include href
    key name match use
    message terminate
    namespace-alias stylesheet-prefix result-prefix
    number level count from value format lang letter-value grouping-separator grouping-size
    otherwise
    output method version encoding omit-xml-declaration standalone doctype-public doctype-system \
        cdata-section-elements indent media-type
    param name select
    preserve-space elements
    processing-instruction name
    sort select lang data-type order case-order
    strip-space elements
    stylesheet id extension-element-prefixes exclude-result-prefixes version
    template match name priority mode
    text disable-output-escaping
    transform id extension-element-prefixes exclude-result-prefixes version
    value-of select disable-output-escaping
    variable name select
    when test
    with-param name select
"""


T = TypeVar("T")
# It calls a function of ours, and keeps the errno that this leaves.
_call_keeping_errno = ctypes.PyDLL(None, use_errno=True).PyObject_CallNoArgs
_call_keeping_errno.argtypes, _call_keeping_errno.restype = [ctypes.py_object], ctypes.py_object


@dataclass(frozen=True)
class _WholeTransform:
    """A stylesheet that takes its whole input."""

    transform: Any
    # lxml streams only in a declared encoding, and in UTF-16 it would give an empty output a byte order mark.
    can_stream: bool


def prepare() -> Callable[[], None]:
    return _serve


def _serve() -> NoReturn:
    sys.excepthook = _die
    sys.unraisablehook = lambda lost: _die(lost.exc_type, lost.exc_value)
    template.forbid_writing_files()
    stylesheets = lru_cache(_KEPT_STYLESHEETS)(_stylesheet)
    # Freeing a large tree takes long, so that is left until the job has been reported, or to the process's end.
    trees: list[object] = []
    while True:
        job, program = protocol.receive_job(sys.stdin.buffer)
        template.cap_memory(job["megabytes"], with_mappings=True)
        template.cap_time(job["seconds"])
        etree.clear_error_log()
        if job["language"] == "series":
            with _reporting():
                protocol.serve(program, job, sys.stdin.buffer, sys.stdout.buffer)
        elif job["language"] == "xpath":
            _select(program.decode(), job["namespaces"])
        else:
            stylesheet = stylesheets(program, tuple(job["lines"]))
            if not job["only_check"]:
                _transform(stylesheet, trees)
                if isinstance(stylesheet, BlockTransform):
                    # It holds the state of its one rowset.
                    stylesheets.cache_clear()
        template.finish_job(reusable_megabytes=_REUSABLE_MEGABYTES)
        trees.clear()


def _die(kind: type[BaseException], error: BaseException | None, *_: object) -> NoReturn:
    """Also for an exception inside a callback from libxml2, which lxml would only print."""
    if issubclass(kind, MemoryError):
        exit_now(OUT_OF_MEMORY)
    exit_now(1, repr(error)[:_LONGEST_MESSAGE])


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except GdsError as error:
        if _means_no_memory(error.message) or "ERR_NO_MEMORY" in str(getattr(error.__cause__, "error_log", "")):
            raise MemoryError from None
        exit_now(protocol.BAD_DOCUMENT if isinstance(error, BadInput) else FAILED, error.message[:_LONGEST_MESSAGE])


class _NoOtherDocuments(etree.Resolver):
    # Access control does not cover xsl:include and xsl:import.
    def resolve(self, url: str, *_: object) -> NoReturn:
        raise PermissionError(f"it may not load other documents, such as '{url}'")


def _parser() -> Any:
    parser = etree.XMLParser(huge_tree=True)
    parser.resolvers.add(_NoOtherDocuments())
    return parser


def _read_document() -> Any:
    parts = protocol.receive(sys.stdin.buffer)
    source: Any = SimpleNamespace(read=lambda _: next(parts, b""))
    document = etree.parse(source, _parser())
    # The parser may take a NUL for the end.
    for _ in parts:
        pass
    return document


def _stylesheet(program: bytes, lines: tuple[int, ...]) -> _WholeTransform | BlockTransform:
    try:
        stylesheet = etree.fromstring(program, _parser())
        for node, line in zip(stylesheet.iter(), lines, strict=False):
            node.sourceline = line
        _check_grammar(stylesheet)
        if stylesheet.find(".//{urn:gds:xslt}*") is None:
            encodings = {node.get("encoding") for node in stylesheet.iterchildren(f"{_XSLT}output")}
            return _WholeTransform(_compiled(stylesheet), encodings in ({"UTF-8"}, {"utf-8"}))
        return BlockTransform(Rowset(_NoOtherDocuments()), stylesheet, _block_transform)
    except (etree.LxmlError, PermissionError, SyntaxError) as error:
        _fail("The stylesheet is wrong", error)


def _compiled(stylesheet: Any, functions: Any = None) -> Any:
    no_access = etree.XSLTAccessControl.DENY_ALL  # type: ignore[attr-defined]
    return etree.XSLT(stylesheet, extensions=functions, access_control=no_access)


def _block_transform(stylesheet: Any, functions: Any) -> Transform:
    transform = _compiled(stylesheet, functions)
    return lambda document: _serialised(_result_of(transform, document))


def _result_of(transform: Any, document: Any) -> Any:
    try:
        result = _with_enough_memory(partial(transform, document))
    except (etree.LxmlError, PermissionError) as error:
        _fail("The stylesheet failed", error)
    _check_memory(transform.error_log)
    return result


def _serialised(result: Any) -> memoryview:
    # lxml gives it no dimension, so it could not be sliced.
    return _with_enough_memory(lambda: memoryview(result)).cast("B")


def _with_enough_memory(call: Callable[[], T]) -> T:
    """When libxslt runs out of memory, it may give a part of its output, or none. Only errno always tells of that."""
    ctypes.set_errno(0)
    value: T = _call_keeping_errno(call)
    if ctypes.get_errno() == errno.ENOMEM:
        raise MemoryError
    return value


def _transform(stylesheet: _WholeTransform | BlockTransform, trees: list[object]) -> None:
    stdout = sys.stdout.buffer
    stdout.write(protocol.IN_BLOCKS if isinstance(stylesheet, BlockTransform) else protocol.WHOLE)
    stdout.flush()
    try:
        if isinstance(stylesheet, BlockTransform):
            with _reporting():
                protocol.serve_pieces(stylesheet.answer, sys.stdin.buffer, stdout)
        else:
            trees += (document := _read_document(), result := _result_of(stylesheet.transform, document))
            if stylesheet.can_stream:
                with io.BufferedWriter(protocol.PartWriter(stdout), _STREAMED_BYTES) as output:
                    _with_enough_memory(partial(result.write_output, output))
            protocol.write(stdout, [] if stylesheet.can_stream else [_serialised(result)])
    except (etree.LxmlError, PermissionError) as error:
        _fail("The input of the transform is not well-formed XML", error)


def _check_grammar(stylesheet: Any) -> None:
    """libxslt passes over an element or attribute that it does not know, and the result silently lacks its part."""
    grammar = {element: attributes for element, *attributes in map(str.split, _GRAMMAR.strip().splitlines())}
    for node in stylesheet.iter(f"{_XSLT}*"):
        name = node.tag.removeprefix(_XSLT)
        if name in grammar:
            # A later version's `as` only declares a type.
            unknown = [key for key in node.attrib if key not in (*grammar[name], "as") and not key.startswith("{")]
            if unknown:
                raise SyntaxError(f"line {node.sourceline}: xsl:{name} has no attribute '{unknown[0]}' in XSLT 1.0")
        elif node.find(f"{_XSLT}fallback") is None:
            raise SyntaxError(f"line {node.sourceline}: XSLT 1.0 has no xsl:{name}")


def _select(expression: str, namespaces: dict[str, str]) -> None:
    """Evaluate the expression with each child of the input's root as a document of its own."""
    results = etree.Element("results")
    try:
        select = etree.XPath(expression, namespaces=namespaces, regexp=False)
        for value in _read_document().getroot():
            found: Any = select(etree.fromstring(etree.tostring(value)))
            for match in found if isinstance(found, list) else [found]:
                if etree.iselement(match):
                    results.append(etree.fromstring(etree.tostring(match, with_tail=False)))
                else:
                    # XPath's own spelling of a number or a boolean.
                    text = match if isinstance(match, str) else value.xpath("string($it)", it=match)
                    etree.SubElement(results, "value").text = str(text)
    except (etree.LxmlError, TypeError, ValueError) as error:
        _fail("The XPath is wrong", error)
    protocol.write(sys.stdout.buffer, [etree.tostring(results)])


def _means_no_memory(message: str) -> bool:
    """libxslt reports a failed allocation only as text, with no code."""
    return bool(re.search("[Oo]ut of memory|alloc(ation)? failed|Failed to (copy|create|allocate)", message))


def _check_memory(log: Any) -> None:
    """libxslt can carry on after an allocation fails, and leave a result with parts missing."""
    if any(entry.type_name == "ERR_NO_MEMORY" or _means_no_memory(entry.message) for entry in log):
        raise MemoryError


def _fail(what: str, error: Exception) -> NoReturn:
    log = getattr(error, "error_log", [])
    _check_memory(log)
    said = [f"line {entry.line}: {entry.message}" if entry.line > 0 else entry.message for entry in log]
    message = f"{what}: {'; '.join(list(dict.fromkeys(said))[-6:]) or error}"
    exit_now(FAILED, message[:_LONGEST_MESSAGE])
