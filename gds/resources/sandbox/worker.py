"""The child process. It stands only on lxml, and reads and writes only its standard streams.

Standard input is a line of JSON, then the program, then the document, or the documents of a `series`. A failure
is a message on standard error and the exit status FAILED, BAD_DOCUMENT or OUT_OF_MEMORY.

A plain transform imports nothing of ours, which keeps its start short. So this script sets its own limits, and repeats
the exit statuses of `gds.core.process`.
"""

import json
import os
import re
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

FAILED, OUT_OF_MEMORY, BAD_DOCUMENT = 3, 4, 5
# A transform first answers with one of these, which says how it takes its document.
WHOLE, IN_BLOCKS = b"w", b"b"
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


def main() -> None:
    job = json.loads(sys.stdin.buffer.readline())
    for limit, most in (
        (resource.RLIMIT_AS, job["memory_bytes"]),
        (resource.RLIMIT_CPU, job["seconds"]),
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_FSIZE, 0),
    ):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
    sys.path += job["libraries"]
    sys.excepthook = _die
    sys.unraisablehook = lambda lost: _die(lost.exc_type, lost.exc_value)
    program = sys.stdin.buffer.read(job["program_bytes"])
    if job["language"] == "series":
        _answer_each(program, job)
    elif job["language"] == "xpath":
        _select(program.decode(), job["namespaces"])
    else:
        _transform(program, job["lines"], job["only_check"])


def _die(kind: type[BaseException], error: BaseException | None, *_: object) -> NoReturn:
    """Also for an exception inside a callback from libxml2, which lxml would only print."""
    if issubclass(kind, MemoryError):
        os._exit(OUT_OF_MEMORY)
    os.write(2, repr(error).encode()[:_LONGEST_MESSAGE])
    os._exit(1)


def _answer_each(program: bytes, job: dict[str, Any]) -> None:
    from gds.resources.sandbox import protocol

    with _reporting():
        protocol.serve(program, job, sys.stdin.buffer, sys.stdout.buffer)


@contextmanager
def _reporting() -> Iterator[None]:
    from gds.errors import BadInput, GdsError

    try:
        yield
    except GdsError as error:
        if _means_no_memory(error.message) or "ERR_NO_MEMORY" in str(getattr(error.__cause__, "error_log", "")):
            raise MemoryError from None
        sys.stderr.buffer.write(error.message[:_LONGEST_MESSAGE].encode(errors="replace"))
        sys.exit(BAD_DOCUMENT if isinstance(error, BadInput) else FAILED)


def _resolver() -> Any:
    from lxml import etree

    class NoOtherDocuments(etree.Resolver):
        # Access control does not cover xsl:include and xsl:import.
        def resolve(self, url: str, *_: object) -> NoReturn:
            raise PermissionError(f"it may not load other documents, such as '{url}'")

    return NoOtherDocuments()


def _parser() -> Any:
    from lxml import etree

    parser = etree.XMLParser(huge_tree=True)
    parser.resolvers.add(_resolver())
    return parser


def _transform(program: bytes, lines: list[int], only_check: bool) -> None:
    from lxml import etree

    def compiled(stylesheet: Any, functions: Any = None) -> Callable[[Any], memoryview]:
        no_access = etree.XSLTAccessControl.DENY_ALL  # type: ignore[attr-defined]
        return partial(output_of, etree.XSLT(stylesheet, extensions=functions, access_control=no_access))

    def output_of(transform: Any, document: Any) -> memoryview:
        try:
            result = transform(document)
        except (etree.LxmlError, PermissionError) as error:
            _fail("The stylesheet failed", error)
        _check_memory(transform.error_log)
        return memoryview(result)

    blocks = None
    try:
        stylesheet = etree.fromstring(program, _parser())
        for node, line in zip(stylesheet.iter(), lines, strict=False):
            node.sourceline = line
        _check_grammar(stylesheet)
        if stylesheet.find(".//{urn:gds:xslt}*") is not None:
            from gds.resources.sandbox.blocks import BlockTransform, Rowset

            blocks = BlockTransform(Rowset(_resolver()), stylesheet, compiled)
        else:
            transform = compiled(stylesheet)
    except (etree.LxmlError, PermissionError, SyntaxError) as error:
        _fail("The stylesheet is wrong", error)
    if only_check:
        return
    os.write(1, IN_BLOCKS if blocks else WHOLE)
    try:
        if blocks:
            from gds.resources.sandbox import protocol

            with _reporting():
                protocol.serve_pieces(blocks.answer, sys.stdin.buffer, sys.stdout.buffer)
        else:
            sys.stdout.buffer.write(transform(etree.parse(sys.stdin.buffer, _parser())))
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
    from lxml import etree

    results = etree.Element("results")
    try:
        select = etree.XPath(expression, namespaces=namespaces, regexp=False)
        for value in etree.parse(sys.stdin.buffer, _parser()).getroot():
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
    sys.stdout.buffer.write(etree.tostring(results))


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
    sys.stderr.buffer.write(message[:_LONGEST_MESSAGE].encode())
    sys.exit(FAILED)


if __name__ == "__main__":
    main()
