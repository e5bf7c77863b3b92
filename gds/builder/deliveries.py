"""The activities that bring data to a request, and take it away."""

from collections.abc import Sequence
from typing import Literal, TypedDict, Unpack

from gds.builder.links import Bytes, Output, RowFormat, Rows
from gds.builder.xml import DocumentXml, OutputOptions


class StreamAddress(TypedDict, total=False):
    """The options for reaching another session's stream."""

    token: str
    mode: Literal["full", "block"]
    number_of_blocks: int


class DeliveryActivities(DocumentXml):
    """The methods of `Document` that bring data to a request, and take it away."""

    def deliver_from_url(
        self, url: str, *, block_size_in_bytes: int | None = None, **output: Unpack[OutputOptions]
    ) -> Bytes:
        with self.activity("deliverFromURL", "fetch") as parts:
            parts.add("fromURL", url, block_size_in_bytes=block_size_in_bytes)
            return parts.output("toLocal", Bytes, "data", output)

    def deliver_to_url(self, source: Output, url: str) -> None:
        with self.activity("deliverToURL", "deliver") as parts:
            parts.input("fromLocal", source)
            parts.add("toURL", url)

    def deliver_to_file(self, source: Output, path: str) -> None:
        with self.activity("deliverToFile", "deliver") as parts:
            parts.input("fromLocal", source)
            parts.add("toFile", path)

    def deliver_from_gftp(
        self, host: str, file: str, *, port: int | None = None, **output: Unpack[OutputOptions]
    ) -> Bytes:
        with self.activity("deliverFromGFTP", "fetch") as parts:
            parts.add("fromGFTP", host=host, port=port, file=file)
            return parts.output("toLocal", Bytes, "data", output)

    def deliver_to_gftp(self, source: Output, host: str, file: str, *, port: int | None = None) -> None:
        with self.activity("deliverToGFTP", "deliver") as parts:
            parts.input("fromLocal", source)
            parts.add("toGFTP", host=host, port=port, file=file)

    def deliver_to_smtp(
        self,
        source: Output,
        to: Sequence[str],
        subject: str,
        *,
        sender: str | None = None,
        server: str | None = None,
        attachment: str | None = None,
    ) -> None:
        with self.activity("deliverToSMTP", "mail") as parts:
            parts.input("fromLocal", source)
            parts.each("to", to)
            parts.optional("from", sender)
            parts.add("subject", subject)
            parts.optional("server", server)
            parts.optional("attachment", attachment)

    def deliver_from_gdt(
        self, handle: str, stream_id: str, *, name: str | None = None, **end: Unpack[StreamAddress]
    ) -> Bytes:
        with self.activity("deliverFromGDT", "fetch") as parts:
            parts.add("fromGDT", handle, stream_id=stream_id, **end)
            return parts.output("toLocal", Bytes, "data", {"name": name})

    def deliver_to_gdt(self, source: Output, handle: str, stream_id: str, **end: Unpack[StreamAddress]) -> None:
        with self.activity("deliverToGDT", "deliver") as parts:
            parts.input("fromLocal", source)
            parts.add("toGDT", handle, stream_id=stream_id, **end)

    def deliver_to_resource(
        self, source: Rows[RowFormat] | Bytes, *, keep_seconds: float | None = None, **output: Unpack[OutputOptions]
    ) -> Bytes:
        """Gives the handle of the kept result."""
        with self.activity("deliverToResource", "keep") as parts:
            parts.input("fromLocal", source)
            parts.optional("keepSeconds", None if keep_seconds is None else f"{keep_seconds:f}")
            return parts.output("output", Bytes, "handle", output)

    def deliver_to_response(self, source: Output) -> None:
        """Makes it a result, though another activity takes it too."""
        with self.activity("deliverToResponse", "respond") as parts:
            parts.input("fromLocal", source)

    def output_stream(self, source: Output, stream: str, *, readers: Sequence[str] = ()) -> None:
        with self.activity("outputStream", stream, stream) as parts:
            parts.input("fromLocal", source)
            parts.each("reader", readers)

    def input_stream(self, stream: str, *, senders: Sequence[str] = (), **output: Unpack[OutputOptions]) -> Bytes:
        with self.activity("inputStream", stream, stream) as parts:
            data = parts.output("toLocal", Bytes, "data", output)
            parts.each("sender", senders)
            return data
