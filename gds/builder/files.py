"""The activities of XML collections and of folders."""

from collections.abc import Mapping
from typing import Literal, Unpack, overload

from gds.builder.links import AnyXml, Bytes, Format, Output, Rows, Text, Xml
from gds.builder.xml import ChildElements, DocumentXml, OutputOptions, RowOptions


class FileActivities(DocumentXml):
    """The methods of `Document` for XML collections and folders."""

    def xpath_statement(
        self,
        expression: Text,
        *,
        collection: Text | None = None,
        resource_id: Text | None = None,
        namespaces: Mapping[str, str] | None = None,
        variables: Mapping[str, Text] | None = None,
        **output: Unpack[OutputOptions],
    ) -> Xml:
        with self.activity("xPathStatement", "xpath") as parts:
            parts.exact("collection", collection)
            parts.exact("resourceId", resource_id)
            for prefix, uri in (namespaces or {}).items():
                parts.add("namespace", uri, prefix=prefix)
            _variables(parts, variables)
            parts.exact("expression", expression)
            return parts.output("resourceSetStream", Xml, "resources", output)

    def xquery_statement(
        self, expression: Text, *, variables: Mapping[str, Text] | None = None, **output: Unpack[OutputOptions]
    ) -> Xml:
        with self.activity("xQueryStatement", "xquery") as parts:
            _variables(parts, variables)
            parts.exact("expression", expression)
            return parts.output("resourceSetStream", Xml, "resources", output)

    def xupdate_statement(
        self,
        modifications: Text | Xml,
        *,
        collection: Text | None = None,
        resource_id: Text | None = None,
        variables: Mapping[str, Text] | None = None,
        **output: Unpack[OutputOptions],
    ) -> Xml:
        with self.activity("xUpdateStatement", "xupdate") as parts:
            parts.exact("collection", collection)
            parts.exact("resourceId", resource_id)
            _variables(parts, variables)
            parts.add("expression", modifications)
            return parts.output("outputStream", Xml, "count", output)

    @overload
    def xml_collection_management(
        self, action: Literal["list"], *, collection: Text | None = None, **output: Unpack[OutputOptions]
    ) -> Xml: ...

    @overload
    def xml_collection_management(
        self,
        action: Literal["create", "remove"],
        child: str,
        *,
        collection: Text | None = None,
        **output: Unpack[OutputOptions],
    ) -> Xml: ...

    def xml_collection_management(
        self, action: str, child: str | None = None, *, collection: Text | None = None, **output: Unpack[OutputOptions]
    ) -> Xml:
        with self.activity("xmlCollectionManagement", "manage") as parts:
            parts.exact("collection", collection)
            parts.add("listCollections" if action == "list" else f"{action}Collection", name=child)
            return parts.output("outputStream", Xml, "outcome", output)

    @overload
    def xml_resource_management(
        self, action: Literal["list"], *, collection: Text | None = None, **output: Unpack[OutputOptions]
    ) -> Xml: ...

    @overload
    def xml_resource_management(
        self,
        action: Literal["get", "remove"],
        resource: str,
        *,
        collection: Text | None = None,
        **output: Unpack[OutputOptions],
    ) -> Xml: ...

    @overload
    def xml_resource_management(
        self,
        action: Literal["create"],
        resource: str,
        content: str | AnyXml,
        *,
        replace: bool | None = None,
        collection: Text | None = None,
        **output: Unpack[OutputOptions],
    ) -> Xml: ...

    def xml_resource_management(
        self,
        action: str,
        resource: str | None = None,
        content: str | AnyXml | None = None,
        *,
        replace: bool | None = None,
        collection: Text | None = None,
        **output: Unpack[OutputOptions],
    ) -> Xml:
        with self.activity("xmlResourceManagement", "manage") as parts:
            parts.exact("collection", collection)
            tag = "listResources" if action == "list" else f"{action}Resource"
            parts.add(tag, content, name=resource, replace=replace)
            return parts.output("outputStream", Xml, "outcome", output)

    def list_directory(
        self, path: Text | None = None, *, recursive: bool = False, format: Format, **output: Unpack[RowOptions]
    ) -> Rows[Format]:
        with self.activity("listDirectory", "list") as parts:
            parts.exact("path", path)
            parts.optional("recursive", "" if recursive else None)
            return parts.rows(format, output)

    def read_file(self, path: Text, **output: Unpack[OutputOptions]) -> Bytes:
        with self.activity("readFile", "read") as parts:
            parts.exact("path", path)
            return parts.output("output", Bytes, "data", output)

    def write_file(
        self, path: Text, content: str | bytes | Output, *, replace: bool | None = None, **output: Unpack[OutputOptions]
    ) -> Xml:
        with self.activity("writeFile", "write") as parts:
            parts.exact("path", path)
            parts.exact("content", content, replace=replace)
            return parts.output("resultStream", Xml, "count", output)

    def remove_file(self, path: Text, **output: Unpack[OutputOptions]) -> Xml:
        with self.activity("removeFile", "remove") as parts:
            parts.exact("path", path)
            return parts.output("resultStream", Xml, "count", output)


def _variables(parts: ChildElements, variables: Mapping[str, Text] | None) -> None:
    for name, value in (variables or {}).items():
        parts.exact("variable", value, name=name)
