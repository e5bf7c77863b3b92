"""What is particular to S3, on MinIO."""

import json
import socket
import socketserver
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import botocore.config
import botocore.session
import pytest

from gds.core.cancellation import Cancellation
from gds.errors import AddressRefused, BadSetting, LimitExceeded, TransferFailed
from gds.transport import s3
from tests.servers.web import running

pytestmark = pytest.mark.slow

DROP = object()


@pytest.fixture
def bucket(new_store):
    return new_store("s3")


@contextmanager
def meddling(bucket, change=lambda _, body: body, cut=lambda _, reply: reply):
    """An endpoint that passes each request on through `change(head, body)`, which may answer for the server.

    Its `cut(head, reply)` gives what is passed back of the server's own reply.
    """

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n"))
            body = self.rfile.read(int(head.lower().partition(b"content-length:")[2].partition(b"\r")[0] or 0))
            if (body := change(head, body)) is DROP or body.startswith(b"HTTP/"):
                self.wfile.write(b"" if body is DROP else body)
                return
            with socket.create_connection(("127.0.0.1", urlsplit(bucket.remote["endpoint"]).port), 20) as server:
                server.sendall(head.replace(b"keep-alive", b"close") + b"\r\n" + body)
                with suppress(OSError), server.makefile("rb") as reply:
                    self.wfile.write(cut(head, reply.read()))

    with running(socketserver.TCPServer(("127.0.0.1", 0), Relay)) as relay:
        yield f"http://127.0.0.1:{relay.server_address[1]}"


def failure(status, code):
    body = b"<Error><Code>%b</Code><Message>Sorry.</Message></Error>" % code
    return b"HTTP/1.1 %d Status\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


def test_damage_on_the_way_fails_the_delivery(bucket, stager):
    damage = meddling(bucket, lambda _, body: body.replace(b"data", b"dbta"))
    with damage as endpoint, pytest.raises(TransferFailed, match=r"BadDigest|Mismatch"):
        stager(bucket.remote, endpoint=endpoint).deliver()
    assert bucket.names() == []


def test_a_failure_that_comes_with_status_200_is_a_failure(bucket, stager):
    refusal = meddling(bucket, lambda _, body: failure(200, b"InvalidPart") if b"<Complete" in body else body)
    with refusal as endpoint, pytest.raises(TransferFailed, match="InvalidPart"):
        stager(bucket.remote, endpoint=endpoint).deliver()
    assert bucket.names() == []


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(Cancellation, "pause", lambda *_: None)


@pytest.mark.parametrize(
    "answer",
    [
        failure(503, b"SlowDown"),
        failure(400, b"RequestTimeout"),
        b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 6\r\n\r\n<html>",
        DROP,
    ],
    ids=["SlowDown", "RequestTimeout", "503", "502", "dropped"],
)
def test_every_request_is_sent_again_after_a_transient_failure(bucket, stager, no_pauses, answer):
    heads = []

    def fail_every_other(head, body):
        heads.append(head)
        # The answer to HEAD has no body, and so no code.
        is_mute = head.startswith(b"HEAD") and answer is not DROP and b" 400 " in answer
        return body if len(heads) % 2 == 0 else DROP if is_mute else answer

    with meddling(bucket, fail_every_other) as endpoint:
        site = stager(bucket.remote, endpoint=endpoint)
        site.deliver()
        site.stage("aborted", [b"x"]).abort()
        assert b"".join(site.read()) == b"data"
        address = site.remotes.locate(bucket.url("file"))
        files, going = site.remotes.file_system(address), Cancellation()
        assert (files.stat(address, going).size, b"".join(files.read(address, going, 1))) == (4, b"ata")
        files.close()
    assert (bucket.names(), len(heads)) == (["file"], 18)


def test_a_transient_failure_with_status_200_is_retried(bucket, stager, no_pauses):
    busy = [failure(200, b"InternalError")]
    with meddling(bucket, lambda _, body: busy.pop() if busy and b"<Complete" in body else body) as endpoint:
        stager(bucket.remote, endpoint=endpoint).deliver()
    assert (bucket.files(), busy) == ({"file": b"data"}, [])


@pytest.mark.parametrize(("status", "code", "attempts"), [(503, "SlowDown", 5), (403, "AccessDenied", 1)])
def test_retries_are_bounded_and_a_refusal_gets_none(bucket, stager, no_pauses, status, code, attempts):
    heads = []
    refusing = meddling(bucket, lambda head, _: heads.append(head) or failure(status, code.encode()))
    with refusing as endpoint, pytest.raises(TransferFailed, match=code):
        list(stager(bucket.remote, endpoint=endpoint).read())
    assert len(heads) == attempts


def test_a_completion_whose_reply_is_lost_is_confirmed_by_the_object(bucket, stager):
    lost = [b""]

    def lose(_, reply):
        return lost.pop() if lost and b"<CompleteMultipartUploadResult" in reply else reply

    with meddling(bucket, cut=lose) as endpoint:
        stager(bucket.remote, endpoint=endpoint).deliver()
    assert (bucket.files(), lost) == ({"file": b"data"}, [])


def test_an_older_object_does_not_confirm_a_completion(bucket, stager):
    stager(bucket.remote).deliver(chunks=[b"old"])
    gone = meddling(bucket, lambda _, body: failure(404, b"NoSuchUpload") if b"<Complete" in body else body)
    with gone as endpoint, pytest.raises(TransferFailed, match="NoSuchUpload"):
        stager(bucket.remote, endpoint=endpoint).deliver()


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_read_that_is_cut_goes_on_only_in_the_same_object(bucket, stager, is_replaced):
    bucket.put("file", b"0123456789")

    def cut(head, reply):
        if b"range:" in head.lower():
            return reply
        if is_replaced:
            bucket.put("file", b"abcdefghij")
        return reply[:-4]

    with meddling(bucket, cut=cut) as endpoint:
        chunks = stager(bucket.remote, endpoint=endpoint).read()
        if is_replaced:
            with pytest.raises(TransferFailed, match="PreconditionFailed"):
                list(chunks)
        else:
            assert b"".join(chunks) == b"0123456789"


def test_temporary_keys_work_with_their_session_token(bucket, stager):
    keys = {"aws_access_key_id": bucket.remote["access_key"], "aws_secret_access_key": bucket.remote["secret_key"]}
    config = botocore.config.Config(proxies={}, defaults_mode="legacy")
    sts = botocore.session.Session().create_client(
        "sts", "us-east-1", endpoint_url=bucket.remote["endpoint"], config=config, **keys
    )
    with closing(sts):
        given = sts.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="any")["Credentials"]
    remote = bucket.remote | {"access_key": given["AccessKeyId"], "secret_key": given["SecretAccessKey"]}
    stager(remote, session_token=given["SessionToken"]).deliver()
    assert bucket.files() == {"file": b"data"}
    with pytest.raises(TransferFailed, match=r"(?i)token"):
        list(stager(remote).read())


def test_a_bucket_is_named_in_the_host_on_request(bucket, stager, monkeypatch):
    names, look_up = set(), socket.getaddrinfo

    def to_loopback(host, *rest, **options):
        names.add(host)
        return look_up("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", to_loopback)
    endpoint = bucket.remote["endpoint"].replace("127.0.0.1", "s3.test")
    site = stager(bucket.remote, endpoint=endpoint, addressing="virtual", networks=["127.0.0.0/8"])
    site.deliver("a b")
    assert b"".join(site.read("a b")) == b"data"
    assert (bucket.files(), names - {"127.0.0.1"}) == ({"a b": b"data"}, {f"{bucket.name}.s3.test"})


@pytest.mark.parametrize(
    ("host", "name", "expected"),
    [
        ("s3.eu-west-2.amazonaws.com", "results", True),
        ("s3.amazonaws.com", "results", True),
        ("s3.eu-west-2.amazonaws.com", "results.example.org", False),
        ("store.example.org", "results", False),
        ("ec2-192-0-2-1.compute.amazonaws.com", "results", False),
    ],
)
def test_by_default_only_amazons_buckets_are_named_in_the_host(host, name, expected):
    assert s3.is_virtual_hosted("auto", host, name) is expected


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"addressing": "virtual"}, "needs a host name"),
        ({"write": False, "access_key": None, "secret_key": None, "session_token": "t"}, "needs access_key"),
        ({"session_token": "two\nlines"}, "one line"),
    ],
)
def test_settings_that_cannot_work_are_refused(bucket, stager, changes, cause):
    with pytest.raises(BadSetting, match=cause):
        stager(bucket.remote, **changes)


def test_an_upload_whose_name_was_never_heard_is_swept_and_others_are_spared(bucket, stager):
    begun = [bucket.client.create_multipart_upload(Bucket=bucket.name, Key=key) for key in ("a b", "a b", "a bc")]
    bucket.client.upload_part(Bucket=bucket.name, Key="a b", UploadId=begun[1]["UploadId"], PartNumber=1, Body=b"x")
    stager(bucket.remote).staging.remove(f"{bucket.url('a b')}?unnamed=1", Cancellation())
    assert sorted(it["UploadId"] for it in bucket.uploads()) == sorted(it["UploadId"] for it in begun[1:])


def test_too_many_parts_are_refused(bucket, stager, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 2)
    monkeypatch.setattr(s3, "MOST_PARTS", 1)
    with pytest.raises(LimitExceeded):
        stager(bucket.remote).deliver()
    assert bucket.names() == []


def test_without_keys_only_a_public_bucket_is_read_whatever_the_environment_holds(bucket, stager, monkeypatch):
    bucket.put("file", b"data")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", bucket.remote["access_key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", bucket.remote["secret_key"])
    site = stager(bucket.remote, write=False, access_key=None, secret_key=None)
    with pytest.raises(TransferFailed, match="AccessDenied"):
        list(site.read())
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{bucket.name}/*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    assert list(site.read()) == [b"data"]


@pytest.mark.parametrize("rest", ["", "file?acl", "file?uploadId=1"])
def test_an_address_names_an_object_and_no_other_operation(bucket, stager, rest):
    remotes = stager(bucket.remote).remotes
    with pytest.raises(AddressRefused):
        remotes.source(remotes.locate(bucket.remote["url"] + rest))
