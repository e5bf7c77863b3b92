"""The activities that change data on its way."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict, Unpack

from gds.builder.links import AnyXml, Bytes, Output, Packed, Text, Xml
from gds.builder.xml import DocumentXml, OutputOptions


class CompressionOptions(TypedDict, total=False):
    """The options of gzip and zip."""

    level: Literal[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    checksum: Literal["adler32", "crc32"]


class TransformActivities(DocumentXml):
    """The methods of `Document` that transform, compress, split and join data."""

    def xsl_transform(self, source: AnyXml, stylesheet: Text | Xml, **output: Unpack[OutputOptions]) -> Bytes:
        with self.activity("xslTransform", "transform") as parts:
            parts.add("inputXSLT", stylesheet)
            parts.input("inputXML", source)
            return parts.output("output", Bytes, "transformed", output)

    def gzip_compression(
        self, source: Output, *, name: str | None = None, **options: Unpack[CompressionOptions]
    ) -> Packed:
        with self.activity("gzipCompression", "gzip") as parts:
            parts.add("settings", **options)
            parts.input("input", source)
            return parts.output("compressedOutput", Packed, "packed", {"name": name})

    def zip_archive(
        self,
        entries: Mapping[str, str | bytes | Output],
        *,
        comment: str | None = None,
        name: str | None = None,
        **options: Unpack[CompressionOptions],
    ) -> Packed:
        with self.activity("zipArchive", "zip") as parts:
            parts.optional("comment", comment)
            parts.add("settings", **options)
            for entry, content in entries.items():
                parts.exact("zipEntry", content, name=entry)
            return parts.output("archivedOutput", Packed, "packed", {"name": name})

    def metadata_output(self, packed: Packed, **output: Unpack[OutputOptions]) -> Xml:
        """The second output of the activity that packs it: its checksum."""
        return self._producer_of(packed).output("metadataOutput", Xml, "metadata", output)

    def decompression(self, source: Packed | Bytes, **output: Unpack[OutputOptions]) -> Bytes:
        with self.activity("decompression", "unpack") as parts:
            parts.input("input", source)
            return parts.output("output", Bytes, "unpacked", output)

    def data_store(self, items: Sequence[str | bytes] | Output, **output: Unpack[OutputOptions]) -> Bytes:
        with self.activity("dataStore", "store") as parts:
            if isinstance(items, Output):
                parts.input("input", items)
            else:
                for item in [items] if isinstance(items, str | bytes) else items:
                    parts.exact("item", item)
            return parts.output("itemCursor", Bytes, "items", output)

    def string_tokenizer(self, source: Output, delimiters: str | None = None, **output: Unpack[OutputOptions]) -> Bytes:
        with self.activity("stringTokenizer", "split") as parts:
            parts.input("input", source)
            parts.optional("delimiters", delimiters)
            return parts.output("output", Bytes, "items", output)

    def block_aggregator(
        self,
        source: Bytes,
        number_of_blocks: int | None = None,
        separator: str | None = None,
        **output: Unpack[OutputOptions],
    ) -> Bytes:
        with self.activity("blockAggregator", "join") as parts:
            parts.input("input", source)
            parts.optional("numberOfBlocks", None if number_of_blocks is None else str(number_of_blocks))
            parts.optional("separator", separator)
            return parts.output("output", Bytes, "items", output)
