"""A stored XML document, read with its DOCTYPE and with nothing from outside."""

import codecs
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from lxml import etree

from gds.errors import BadInput

_UNDECLARED_ENTITY = (etree.ErrorTypes.ERR_UNDECLARED_ENTITY, etree.ErrorTypes.WAR_UNDECLARED_ENTITY)


HEAD_BYTES = 14
# What every external DTD and entity is taken to hold. It is valid in a DTD and in content.
_UNREAD = "gds-unread"
_ASIDE = r"<!--.*?-->|<\?.*?\?>"
_QUOTED = "\"[^\"]*\"|'[^']*'"
_DOCTYPE = re.compile(
    rf"""(?:[^<]|{_ASIDE})*+(<!DOCTYPE(?:{_QUOTED}|[^\["'>])*+(?:\[(?:{_ASIDE}|{_QUOTED}|[^\]"'])*+\]\s*)?>)""", re.S
)
_DECLARATIONS = tuple("\ufeff<?xml ".encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be"))


def is_document(name: str, head: Callable[[], bytes]) -> bool:
    """Whether a file is one of a collection's documents, and not a README or a DTD beside them."""
    if name.lower().endswith((".dtd", ".ent", ".mod")):
        return False
    return name.lower().endswith(".xml") or head().startswith((b"<?xml ", *_DECLARATIONS))


class _NothingExternal(etree.Resolver):
    def resolve(self, url: str, public_id: str, context: object) -> Any:  # type: ignore[override]
        return self.resolve_string(f"<?{_UNREAD}?>", context, base_url=None)


class StoredDocument:
    """A parsed document that can be written back with its DOCTYPE unchanged."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.tree: Any = _parse(data)
        self._info = self.tree.docinfo
        if subset := self._info.internalDTD:
            if self.tree.xpath(f"//processing-instruction('{_UNREAD}')"):
                raise BadInput("it uses an external entity, which is never fetched. Write its text into the document.")
            # libxml2 leaves an entity's elements outside the default namespace of the place where it is used.
            if any("<" in (entity.content or "") for entity in subset.iterentities()):
                self.reread(self.written())

    def reread(self, text: str) -> None:
        self.tree = _parse(text.encode())

    def written(self) -> str:
        """The whole document, to be stored in UTF-8. The DOCTYPE stays as it was typed."""
        standalone = ' standalone="yes"' if self._info.standalone else ""
        body = etree.tostring(self.tree, encoding="unicode", doctype=self._doctype)
        return f'<?xml version="{self._info.xml_version}" encoding="UTF-8"{standalone}?>\n{body}\n'

    def flattened(self) -> str:
        return "".join(etree.tostring(node, encoding="unicode") for node in self.tree.xpath("/node()"))

    @cached_property
    def _doctype(self) -> Any:
        # lxml would write the internal subset without its references to parameter entities.
        if not self._info.internalDTD:
            return None
        encoding = "utf-16" if self._data[:2] in (codecs.BOM_LE, codecs.BOM_BE) else self._info.encoding
        try:
            found = _DOCTYPE.match(self._data.decode(encoding))
        except (LookupError, UnicodeError):
            found = None
        if not found:
            raise BadInput(f"its DOCTYPE cannot be kept, because it is in {encoding}. Save the document as UTF-8.")
        return found[1]


def _tree(data: bytes, **options: Any) -> Any:
    parser = etree.XMLParser(resolve_entities=True, attribute_defaults=True, huge_tree=True, **options)
    parser.resolvers.add(_NothingExternal())
    return etree.fromstring(data, parser).getroottree()


def _parse(data: bytes) -> Any:
    try:
        try:
            tree = _tree(data)
        except etree.XMLSyntaxError:
            # libxml2 also refuses an ID that is repeated or is no name. If that is all, the document is well-formed.
            _tree(data, collect_ids=False)
            tree = _tree(data, recover=True)
    except etree.XMLSyntaxError as error:
        is_undeclared = error.code in _UNDECLARED_ENTITY  # type: ignore[attr-defined]
        advice = " An external DTD is never fetched: declare it in the DOCTYPE." if is_undeclared else ""
        raise BadInput(f"it is not well-formed XML: {error.msg}.{advice}") from error
    if tree.docinfo.internalDTD:
        # libxml2's XPath would find the DTD's own comments and instructions.
        content = set(tree.xpath("/node() | /*//comment() | /*//processing-instruction()"))
        found = tree.xpath("//comment() | //processing-instruction()")
        etree.Element("removed").extend([node for node in found if node not in content])
    return tree
