"""S3: a multipart upload, which shows nothing until it is completed.

botocore only signs the requests. Its client would read ambient settings, and its waits cannot be cancelled.
"""

import hashlib
import re
import secrets
from base64 import b64encode
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from urllib.parse import parse_qs, quote, urlencode, urlsplit

import httpx
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from gds import markup
from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE, Remote
from gds.errors import BadMessage, BadSetting, LimitExceeded, TransferFailed
from gds.markup import Element
from gds.transport.base import Address, Draft, Publish, check_settings, file_path, in_blocks
from gds.transport.file_session import FileSession
from gds.transport.http import TRANSFER_SECONDS, Http, HttpFileSession, answered, short_body, whole_body
from gds.transport.s3_retries import S3Retries, is_transient

PART_BYTES = 16 * MEGABYTE
MOST_PARTS = 10_000
_AMAZON = re.compile(r"s3([.-][a-z0-9.-]+)?\.amazonaws\.com(\.cn)?")
# A certificate for *.HOST does not cover a name with dots.
_DNS_LABEL = re.compile("[a-z0-9][a-z0-9-]{1,61}[a-z0-9]")
_WANTS_A_VIRTUAL_HOST = ("SecondLevelDomainForbidden", "PathStyleDomainForbidden", "PathStyleRequestNotAllowed")


class S3:
    default_port = 0

    def __init__(self, remote: Remote) -> None:
        keys = ("access_key", "secret_key")
        is_signed = remote.write or remote.access_key or remote.secret_key or remote.session_token
        takes = ("region", "session_token", "addressing")
        check_settings(remote, needs=("endpoint", *(keys if is_signed else ())), takes=takes)
        endpoint = urlsplit(remote.endpoint or "")
        if endpoint.scheme not in ("http", "https") or endpoint.path.strip("/"):
            raise BadSetting("write endpoint as https://HOST or https://HOST:PORT, and the bucket in url")
        self._http = Http(Remote.model_validate({"url": remote.endpoint, "ca_dir": remote.ca_dir}))
        port = endpoint.port or self._http.default_port
        self._endpoint = Address("", endpoint.scheme, endpoint.hostname or "", port, "/", networks=remote.networks)
        self._is_virtual = is_virtual_hosted(
            remote.addressing, self._endpoint.host, urlsplit(remote.url).hostname or ""
        )
        self._signer = None
        if remote.access_key and remote.secret_key:
            access, secret = (key.get_secret_value().strip() for key in (remote.access_key, remote.secret_key))
            token = remote.session_token.get_secret_value().strip() if remote.session_token else ""
            for name, value in (("access_key", access), ("session_token", token)):
                if not (value.isascii() and value.isprintable()):
                    raise BadSetting(f"{name} must be one line of ASCII")
            self._signer = S3SigV4Auth(Credentials(access, secret, token or None), "s3", remote.region or "us-east-1")

    def check(self, address: Address) -> str:
        return file_path(address)

    def read(self, address: Address, cancellation: Cancellation) -> Iterator[bytes]:
        """A read that is cut goes on where it was, if the object is still the same."""
        retries, offset, tag = S3Retries(cancellation), 0, ""
        while True:
            rest = {"Range": f"bytes={offset}-", "If-Match": tag} if offset else {}
            is_reading = False
            try:
                with self._request("GET", address, cancellation, headers=rest) as response:
                    _check_is_from(offset, response, address)
                    is_reading, tag = True, tag if offset else response.headers.get("ETag", "")
                    for chunk in whole_body(response, address):
                        offset += len(chunk)
                        yield chunk
                return
            except TransferFailed as error:
                is_cut = is_reading and isinstance(error.__context__, httpx.TransportError)
                if not (is_cut and tag and retries.after_no_answer()):
                    raise

    def visit(self, cancellation: Cancellation) -> FileSession:
        return HttpFileSession(
            lambda method, it, headers: self._request(method, it, cancellation, b"", headers), is_store=True
        )

    def stage(self, draft: Draft) -> Publish:
        address, cancellation = draft.address, draft.cancellation
        # The server names the upload, and a crash may come before we hear that name.
        draft.record(_asking(address, unnamed=secrets.token_hex(12)))
        begun = _accepted("write", address, self._ask("POST", _asking(address, uploads=""), cancellation))
        upload_id = begun.findtext("{*}UploadId") or ""
        draft.record(upload := _asking(address, uploadId=upload_id))
        parts, digests = [], hashlib.md5(usedforsecurity=False)
        for number, (block, _) in enumerate(in_blocks(draft.chunks, PART_BYTES), 1):
            if number > MOST_PARTS:
                raise LimitExceeded(f"An S3 delivery holds at most {MOST_PARTS * PART_BYTES // MEGABYTE} MB.")
            part = _asking(address, partNumber=str(number), uploadId=upload_id)
            tag = _accepted("write", address, self._ask("PUT", part, cancellation, block)).findtext("ETag") or ""
            parts.append(f"<Part><PartNumber>{number}</PartNumber><ETag>{markup.escape(tag)}</ETag></Part>")
            with suppress(ValueError):
                digests.update(bytes.fromhex(tag.strip('"')))
        listed = f"<CompleteMultipartUpload>{''.join(parts)}</CompleteMultipartUpload>"
        return partial(self._complete, upload, listed, f'"{digests.hexdigest()}-{len(parts)}"')

    def remove(self, address: Address, cancellation: Cancellation) -> None:
        named = "uploadId" in parse_qs(address.query)
        for upload in [address] if named else self._empty_uploads(address, cancellation):
            if _code(answer := self._ask("DELETE", upload, cancellation)) != "NoSuchUpload":
                _accepted("abort the upload to", upload, answer)

    def _complete(self, upload: Address, parts: str, tag: str, cancellation: Cancellation) -> None:
        """`tag` is the ETag that an object of these parts gets."""
        if _code(answer := self._ask("POST", upload, cancellation, parts.encode())) == "NoSuchUpload":
            # An attempt whose reply was lost may have completed it.
            with self._request("HEAD", replace(upload, query=""), cancellation) as response:
                if response.is_success and response.headers.get("ETag") == tag:
                    return
        if markup.local_name(_accepted("write", upload, answer)) != "CompleteMultipartUploadResult":
            raise TransferFailed(f"{replace(upload, query='')} did not confirm the delivery.")

    def _empty_uploads(self, address: Address, cancellation: Cancellation) -> Iterator[Address]:
        """The uploads to this key that have no parts. If the server will not list them, none can be found."""
        key = address.path[1:]
        with self._request(
            "GET", _asking(replace(address, path="/"), uploads="", prefix=key), cancellation
        ) as response:
            listed = _answer_in(response, address)
        if is_transient(response.status_code, _code(listed)):
            _accepted("list the uploads to", address, listed)
        for found in listed.iterfind("{*}Upload"):
            if found.findtext("{*}Key") == key:
                upload = _asking(address, uploadId=found.findtext("{*}UploadId") or "")
                parts = self._ask("GET", replace(upload, query=f"max-parts=1&{upload.query}"), cancellation)
                if not _code(parts) and parts.find("{*}Part") is None:
                    yield upload

    def _ask(self, method: str, address: Address, cancellation: Cancellation, content: bytes = b"") -> Element:
        """The server's answer, which may be an Error."""
        with self._request(method, address, cancellation, content) as response:
            return _answer_in(response, address)

    @contextmanager
    def _request(
        self,
        method: str,
        address: Address,
        cancellation: Cancellation,
        content: bytes = b"",
        headers: dict[str, str] | None = None,
    ) -> Iterator[httpx.Response]:
        """The reply to the last attempt. Only an object's content is still on its way."""
        retries = S3Retries(cancellation)
        while True:
            try:
                with ExitStack() as attempt:
                    response = attempt.enter_context(self._send(method, address, cancellation, content, headers))
                    if method == "GET" and response.is_success and not address.query:
                        streaming = attempt.pop_all()
                        break
                    body = short_body(response, address)
            except TransferFailed:
                if retries.after_no_answer():
                    continue
                raise
            if not retries.after_answer(response.status_code, _code(_answer_in(_replay(response, body), address))):
                streaming, response = ExitStack(), _replay(response, body)
                break
        with streaming:
            yield response

    def _send(
        self, method: str, address: Address, cancellation: Cancellation, content: bytes, headers: dict[str, str] | None
    ) -> AbstractContextManager[httpx.Response]:
        place = replace(self._endpoint, path=f"/{address.host}{address.path}", query=address.query)
        if self._is_virtual:
            place = replace(place, host=f"{address.host}.{place.host}", path=address.path)
        request = AWSRequest(method, str(place), headers, data=content)
        if content:
            request.headers["Content-MD5"] = b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
        if self._signer:
            self._signer.add_auth(request)
        headers = {**request.headers, "Content-Length": str(len(content))}
        # httpx keeps a request until the next garbage collection, but a spent iterator keeps no part.
        return self._http.converse(method, place, cancellation, iter([content]), headers, TRANSFER_SECONDS)


def is_virtual_hosted(addressing: str, host: str, bucket: str) -> bool:
    """Whether the bucket is named in the host. As in botocore, by default only at Amazon."""
    if addressing == "auto":
        return bool(_AMAZON.fullmatch(host) and _DNS_LABEL.fullmatch(bucket))
    with suppress(ValueError):
        if addressing == "virtual" and ip_address(host):
            raise BadSetting('addressing = "virtual" needs a host name in endpoint, not an IP address')
    return addressing == "virtual"


def _replay(response: httpx.Response, body: bytes) -> httpx.Response:
    """A response whose body has been read, to be read again."""
    return httpx.Response(
        response.status_code,
        headers=response.headers,
        stream=httpx.ByteStream(body),
        request=response.request,
        extensions={"reason_phrase": response.reason_phrase.encode()},
    )


def _check_is_from(offset: int, response: httpx.Response, address: Address) -> None:
    if not response.is_success:
        _accepted("read", address, _answer_in(response, address))
    if offset:
        if not response.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
            raise TransferFailed(f"The read of {address} was cut, and the server does not send the rest.")
        # It is of the whole.
        response.headers.pop("Repr-Digest", None)
    elif response.status_code != httpx.codes.OK:
        raise TransferFailed(answered(response, address))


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
            f"Could not {action} {replace(address, query='')}: {code}: {answer.findtext('{*}Message')}",
            hint='The site\'s owner can set addressing = "virtual".' if code in _WANTS_A_VIRTUAL_HOST else None,
        )
    return answer
