"""S3: a multipart upload, which shows nothing until it is completed.

botocore only signs the requests. Its client would read ambient settings, and its waits cannot be cancelled.
"""

import hashlib
import secrets
from base64 import b64encode
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from urllib.parse import parse_qs, quote, urlencode, urlsplit
from xml.sax.saxutils import escape

import httpx
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from gds import markup
from gds.cancellation import Cancellation
from gds.errors import BadMessage, BadSetting, LimitExceeded, TransferFailed
from gds.markup import Element
from gds.settings import MEGABYTE, Remote
from gds.transport.base import Address, Draft, Publish, check_settings, file_path, in_blocks
from gds.transport.http import TRANSFER_SECONDS, Http, WebVisit, answered, short_body, whole_body
from gds.transport.visit import Visit

PART_BYTES = 16 * MEGABYTE
MOST_PARTS = 10_000
# S3 expects to be asked again when it is busy.
PAUSES = (0.5, 2.0, 8.0)
_BUSY = ("InternalError", "ServiceUnavailable", "SlowDown")


class S3:
    default_port = 0

    def __init__(self, remote: Remote) -> None:
        keys = ("access_key", "secret_key")
        is_signed = remote.write or remote.access_key or remote.secret_key
        check_settings(remote, needs=("endpoint", *(keys if is_signed else ())), takes=("region",))
        endpoint = urlsplit(remote.endpoint or "")
        if endpoint.scheme not in ("http", "https") or endpoint.path.strip("/"):
            raise BadSetting("write endpoint as https://HOST or https://HOST:PORT, and the bucket in url")
        self._http = Http(Remote.model_validate({"url": remote.endpoint, "ca_dir": remote.ca_dir}))
        port = endpoint.port or self._http.default_port
        self._endpoint = Address("", endpoint.scheme, endpoint.hostname or "", port, "/", networks=remote.networks)
        self._signer = None
        if remote.access_key and remote.secret_key:
            access, secret = (key.get_secret_value().strip() for key in (remote.access_key, remote.secret_key))
            if not (access.isascii() and access.isprintable()):
                raise BadSetting("access_key must be one line of ASCII")
            self._signer = S3SigV4Auth(Credentials(access, secret), "s3", remote.region or "us-east-1")

    def check(self, address: Address) -> str:
        return file_path(address)

    def read(self, address: Address, cancellation: Cancellation) -> Iterator[bytes]:
        with self._request("GET", address, cancellation) as response:
            if response.status_code != httpx.codes.OK:
                _accepted("read", address, _answer_in(response, address))
                raise TransferFailed(answered(response, address))
            yield from whole_body(response, address)

    def visit(self, cancellation: Cancellation) -> Visit:
        return WebVisit(
            lambda method, it, headers: self._request(method, it, cancellation, b"", headers), is_store=True
        )

    def stage(self, draft: Draft) -> Publish:
        address, cancellation = draft.address, draft.cancellation
        # The server names the upload, and a crash may come before we hear that name.
        draft.record(_asking(address, unnamed=secrets.token_hex(12)))
        begun = _accepted("write", address, self._ask("POST", _asking(address, uploads=""), cancellation))
        upload_id = begun.findtext("{*}UploadId") or ""
        draft.record(upload := _asking(address, uploadId=upload_id))
        parts = []
        for number, (block, _) in enumerate(in_blocks(draft.chunks, PART_BYTES), 1):
            if number > MOST_PARTS:
                raise LimitExceeded(f"An S3 delivery holds at most {MOST_PARTS * PART_BYTES // MEGABYTE} MB.")
            part = _asking(address, partNumber=str(number), uploadId=upload_id)
            tag = _accepted("write", address, self._ask("PUT", part, cancellation, block)).findtext("ETag") or ""
            parts.append(f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(tag)}</ETag></Part>")
        return partial(self._complete, upload, f"<CompleteMultipartUpload>{''.join(parts)}</CompleteMultipartUpload>")

    def remove(self, address: Address, cancellation: Cancellation) -> None:
        named = "uploadId" in parse_qs(address.query)
        for upload in [address] if named else self._empty_uploads(address, cancellation):
            if _code(answer := self._ask("DELETE", upload, cancellation)) != "NoSuchUpload":
                _accepted("abort the upload to", upload, answer)

    def _complete(self, upload: Address, parts: str, cancellation: Cancellation) -> None:
        answer = _accepted("write", upload, self._ask("POST", upload, cancellation, parts.encode()))
        if markup.local_name(answer) != "CompleteMultipartUploadResult":
            raise TransferFailed(f"{replace(upload, query='')} did not confirm the delivery.")

    def _empty_uploads(self, address: Address, cancellation: Cancellation) -> Iterator[Address]:
        """The uploads to this key that have no parts. If the server will not list them, none can be found."""
        key = address.path[1:]
        listed = self._ask("GET", _asking(replace(address, path="/"), uploads="", prefix=key), cancellation)
        if _code(listed) in _BUSY:
            _accepted("list the uploads to", address, listed)
        for found in listed.iterfind("{*}Upload"):
            if found.findtext("{*}Key") == key:
                upload = _asking(address, uploadId=found.findtext("{*}UploadId") or "")
                parts = self._ask("GET", replace(upload, query=f"max-parts=1&{upload.query}"), cancellation)
                if not _code(parts) and parts.find("{*}Part") is None:
                    yield upload

    def _ask(self, method: str, address: Address, cancellation: Cancellation, content: bytes = b"") -> Element:
        """The server's answer, which may be an Error."""
        # Asking twice to begin an upload could begin two.
        pauses = list(() if address.query == "uploads=" else PAUSES)
        while True:
            with self._request(method, address, cancellation, content) as response:
                answer = _answer_in(response, address)
            if _code(answer) not in _BUSY or not pauses:
                return answer
            cancellation.pause(pauses.pop(0))

    def _request(
        self,
        method: str,
        address: Address,
        cancellation: Cancellation,
        content: bytes = b"",
        headers: dict[str, str] | None = None,
    ) -> AbstractContextManager[httpx.Response]:
        place = replace(self._endpoint, path=f"/{address.host}{address.path}", query=address.query)
        request = AWSRequest(method, str(place), headers, data=content)
        if content:
            request.headers["Content-MD5"] = b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
        if self._signer:
            self._signer.add_auth(request)
        headers = {**request.headers, "Content-Length": str(len(content))}
        # httpx keeps a request until the next garbage collection, but a spent iterator keeps no part.
        return self._http.converse(method, place, cancellation, iter([content]), headers, TRANSFER_SECONDS)


def _asking(address: Address, **query: str) -> Address:
    return replace(address, query=urlencode(query, quote_via=quote))


def _answer_in(response: httpx.Response, address: Address) -> Element:
    """The reply's XML, where a failure may come with status 200. Without any, what its head says."""
    body = short_body(response, address).strip()
    with suppress(BadMessage):
        answer = markup.parse(body)
        if response.is_success or _code(answer):
            return answer
    if response.is_success:
        return markup.element("Result", markup.element("ETag", response.headers.get("ETag", "")))
    code, words = markup.element("Code", str(response.status_code)), markup.element("Message", response.reason_phrase)
    return markup.element("Error", code, words)


def _code(answer: Element) -> str | None:
    return answer.findtext("{*}Code") if markup.local_name(answer) == "Error" else None


def _accepted(action: str, address: Address, answer: Element) -> Element:
    if code := _code(answer):
        raise TransferFailed(
            f"Could not {action} {replace(address, query='')}: {code}: {answer.findtext('{*}Message')}"
        )
    return answer
