"""A document's XML while it is built, and the names in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import count, filterfalse
from typing import Literal, TypedDict, TypeVar

from lxml import etree

from gds import markup
from gds.builder import values
from gds.builder.links import Format, Output, Rows
from gds.errors import BadDocument
from gds.markup import TYPES, XSI, Element

_Output = TypeVar("_Output", bound=Output)


class OutputOptions(TypedDict, total=False):
    """The options of any output."""

    name: str | None
    # For a result in the reply whose text XML cannot carry.
    encoding: Literal["base64"]


class RowOptions(OutputOptions, total=False):
    """The options of an output of rows."""

    as_text: values.AsText
    lossless: bool


@dataclass(frozen=True)
class ChildElements:
    """A builder of one element's children. A keyword such as `stream_id` is the attribute streamId."""

    node: Element
    document: "DocumentXml"
    names: set[str]

    def add(self, tag: str, content: str | Output | None = None, /, **attributes: object) -> "ChildElements":
        given = {_camel(key): value for key, value in attributes.items()}
        if isinstance(content, Output):
            self.document.check_owns(content)
            given["from"], content = content.name, None
        for text in (content, *given.values()):
            if isinstance(text, str) and (found := markup.FORBIDDEN.search(text)):
                raise BadDocument(f"{tag} holds the character {found[0]!a}, which XML cannot carry.")
        node = markup.add(self.node, TYPES(tag), *filter(None, [content]), attributes=given)
        return ChildElements(node, self.document, self.names)

    def optional(self, tag: str, content: str | Output | None) -> None:
        if content is not None:
            self.add(tag, content)

    def each(self, tag: str, texts: Sequence[str]) -> None:
        for text in values.several(texts):
            self.add(tag, text)

    def exact(self, tag: str, content: str | bytes | Output | None, /, **attributes: object) -> None:
        """An element that can carry any text or bytes. None leaves it out."""
        if isinstance(content, str | bytes):
            values.set_exactly(self.add(tag, **attributes).node, content)
        elif content is not None:
            self.add(tag, content, **attributes)

    def input(self, tag: str, source: Output, /, **attributes: object) -> None:
        if not isinstance(source, Output):
            raise TypeError(f"{tag} takes what an activity returned, and not a {type(source).__name__}.")
        self.add(tag, source, **attributes)

    def output(self, tag: str, kind: type[_Output], default_name: str, options: OutputOptions | None = None) -> _Output:
        name = self.claim((options or {}).get("name"), default_name)
        self.add(tag, **{**(options or {}), "name": name})
        self.document.producers[name] = self.node
        return kind(name, self.document)

    def rows(self, row_format: Format, options: RowOptions) -> Rows[Format]:
        if "as_text" in options:
            options = options | {"as_text": values.as_text_option(options["as_text"])}
        return self.output(values.element_of(row_format, values.ROW_OUTPUTS), Rows, "rows", options)

    def claim(self, name: str | None, default_name: str) -> str:
        def is_taken(name: str) -> bool:
            return name in self.names or name in self.document.names

        if name is None:
            numbered = (f"{default_name}{number}" if number > 1 else default_name for number in count(1))
            name = next(filterfalse(is_taken, numbered))
        elif is_taken(name):
            raise BadDocument(f"The document already has something called '{name}'.", hint="Choose another name.")
        self.names.add(name)
        return name


class DocumentXml:
    """The XML of a document that is being built, and the names that it has used."""

    def __init__(self, *, request_id: str | None = None, request_number: int | None = None) -> None:
        """Under one `request_id`, its writes are applied only once."""
        holder = etree.Element("holder", nsmap={None: TYPES, "xsi": XSI})  # type: ignore[dict-item]
        self.names: set[str] = set()
        # The activity of each output, by its name.
        self.producers: dict[str, Element] = {}
        parts = ChildElements(holder, self, self.names)
        self._top = parts.add("gridDataServicePerform", request_id=request_id, request_number=request_number)
        self._root = self._top.node

    @contextmanager
    def activity(self, tag: str, default_name: str, name: str | None = None) -> Iterator[ChildElements]:
        """Adds any activity, such as a plug-in's. One that fails to be built leaves the document as it was."""
        parts, size = ChildElements(self._root, self, set()), len(self._root)
        try:
            yield parts.add(tag, name=parts.claim(name, default_name))
        except BaseException:
            del self._root[size:]
            raise
        self.names |= parts.names

    def _producer_of(self, output: Output) -> ChildElements:
        self.check_owns(output)
        return ChildElements(self.producers[output.name], self, self.names)

    def check_owns(self, output: Output) -> None:
        if output.document is not self:
            raise BadDocument(f"The output '{output.name}' belongs to another document.")

    def __bytes__(self) -> bytes:
        return markup.serialise(self._root)

    def __str__(self) -> str:
        etree.indent(root := deepcopy(self._root))
        return etree.tostring(root, encoding="unicode")


def _camel(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))
