"""Packing and unpacking, as the bytes stream through."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gds import markup
from gds.core.file_names import folded, is_portable
from gds.errors import BadDocument
from gds.markup import Element
from gds.perform.activities.arguments import written_bytes
from gds.perform.activity import Activity, Context, Input, Output, Scope
from gds.rows.formats import compression
from gds.rows.formats.write_buffer import WriteBuffer

_SETTINGS = """
    <xsd:element name="settings" minOccurs="0">
      <xsd:complexType>
        <xsd:attribute name="checksum">
          <xsd:simpleType><xsd:restriction base="xsd:string">
            <xsd:enumeration value="adler32"/><xsd:enumeration value="crc32"/>
          </xsd:restriction></xsd:simpleType>
        </xsd:attribute>
        <xsd:attribute name="level">
          <xsd:simpleType><xsd:restriction base="xsd:unsignedByte">
            <xsd:maxInclusive value="9"/>
          </xsd:restriction></xsd:simpleType>
        </xsd:attribute>
      </xsd:complexType>
    </xsd:element>"""
_OUTPUTS = """
    <xsd:element name="{}" type="dai:OutputType"/>
    <xsd:element name="metadataOutput" type="dai:OutputType" minOccurs="0"/>"""
_CHECKSUMS = {"adler32": zlib.adler32, "crc32": zlib.crc32}
_LONGEST_COMMENT = 65535


class _Compressor(Activity):
    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        settings = {name: value for child in markup.children(node, "settings") for name, value in child.items()}
        self._checksum = str(settings.get("checksum", "adler32"))
        self._level = int(settings.get("level", 6))
        outputs = map(Output.of, markup.children(node, "metadataOutput"))
        metadata = [replace(output, receipt=True, aside=True) for output in outputs]
        self.outputs = (replace(Output.of(node[-1 - len(metadata)]), base64=True), *metadata)

    def _write(self, context: Context, chunks: Iterable[bytes]) -> None:
        add = _CHECKSUMS[self._checksum]
        value = add(b"")
        for chunk in filter(None, chunks):
            value = add(chunk, value)
            context.write(self.outputs[0], chunk)
        root = f"{self.element}Metadata"
        for output in self.outputs[1:]:
            context.write(output, f'<{root}><checksum type="{self._checksum}" value="{value}"/></{root}>'.encode())


class GzipCompression(_Compressor):
    """The activity that compresses one input with gzip."""

    element = "gzipCompression"
    schema = _SETTINGS + '<xsd:element name="input" type="dai:InputType"/>' + _OUTPUTS.format("compressedOutput")

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.inputs = tuple(map(Input.of, markup.children(node, "input")))

    def run(self, context: Context) -> None:
        self._write(context, self._compressed(context.read(self.inputs[0])))

    def _compressed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        compressor = zlib.compressobj(self._level, wbits=31)
        yield from map(compressor.compress, chunks)
        yield compressor.flush()


class ZipArchive(_Compressor):
    """The activity that puts inputs and inline texts in a zip archive."""

    element = "zipArchive"
    schema = f"""
        <xsd:element name="comment" type="xsd:string" minOccurs="0"/>{_SETTINGS}
        <xsd:element name="zipEntry" maxOccurs="unbounded">
          <xsd:complexType><xsd:simpleContent><xsd:extension base="dai:TextOrInputType">
            <xsd:attribute name="name" type="dai:NameType"/>
          </xsd:extension></xsd:simpleContent></xsd:complexType>
        </xsd:element>{_OUTPUTS.format("archivedOutput")}"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._comment = "".join(markup.texts(node, "comment")).encode()
        if len(self._comment) > _LONGEST_COMMENT:
            raise BadDocument(f"A zip archive's comment has at most {_LONGEST_COMMENT} bytes.")
        self._entries: dict[str, Input | bytes] = {}
        is_file: dict[str, bool] = {}
        for number, entry in enumerate(markup.children(node, "zipEntry"), 1):
            name = entry.get("name") or entry.get("from") or f"entry-{number}"
            _reserve(name, is_file, markup.line_of(entry))
            if "from" in entry.attrib and ((entry.text or "").strip() or "encoding" in entry.attrib):
                raise BadDocument("A zipEntry has either its own content or `from`.", line=markup.line_of(entry))
            self._entries[name] = Input.of(entry) if "from" in entry.attrib else written_bytes(entry)
        self.inputs = tuple(content for content in self._entries.values() if isinstance(content, Input))

    def run(self, context: Context) -> None:
        self._write(context, self._compressed(context))

    def _compressed(self, context: Context) -> Iterator[bytes]:
        buffer = WriteBuffer()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=self._level) as archive:
            archive.comment = self._comment
            for name, content in self._entries.items():
                with archive.open(name, "w", force_zip64=isinstance(content, Input)) as entry:
                    for chunk in context.read(content) if isinstance(content, Input) else [content]:
                        entry.write(chunk)
                        yield buffer.take()
        yield buffer.take()


def _reserve(name: str, is_file: dict[str, bool], line: int | None) -> None:
    """Some file systems tell neither case nor Unicode forms apart, and none a file from a folder of its name."""
    parts = folded(name.split("/"))
    if not all(map(is_portable, parts)):
        raise BadDocument(
            f"The entry name {name!r} is not safe to unpack.",
            hint='Give it a `name` that is a relative path, without "..", device names or any of \\:*?"<>|',
            line=line,
        )
    *folders, file = ("/".join(parts[: depth + 1]) for depth in range(len(parts)))
    if file in is_file or any(is_file.get(folder) for folder in folders):
        raise BadDocument(f"The entry name {name!r} clashes with an earlier one.", hint="Rename one.", line=line)
    is_file |= dict.fromkeys(folders, False) | {file: True}


class Decompression(Activity):
    """The activity that decompresses one input."""

    element = "decompression"
    schema = '<xsd:element name="input" type="dai:InputType"/><xsd:element name="output" type="dai:OutputType"/>'

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.inputs, self.outputs = (Input.of(node[0]),), (Output.of(node[1]),)

    def run(self, context: Context) -> None:
        for chunk in compression.decompress(context.read(self.inputs[0]), context.unpacking()):
            context.write(self.outputs[0], chunk)
