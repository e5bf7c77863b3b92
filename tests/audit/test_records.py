import hashlib
import json
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import requests

import gds
from gds import errors
from gds.client.kept_results import detach
from gds.container.audit import search
from tests import calls
from tests.audit import records
from tests.audit.records import has, last, measures
from tests.calls import query
from tests.writing.documents import load, update

TABLES = """create table t (n int); insert into t values (1), (2), (3);
            create table parent (id int primary key);
            create table child (id int references parent deferrable initially deferred)"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def site(start_module_site, make_sqlite, out):
    url = f"sqlite:///{make_sqlite(TABLES)}"
    resource = {"url": url, "write_url": url, "readers": ["bob"], "writers": ["alice"]}
    remotes = {"out": {"url": f"{out.as_uri()}/", "write": True}}
    site = start_module_site(resources={"data": resource}, remotes=remotes, audit_document_kilobytes=2)
    site.alice, site.bob, site.eve = map(site.token_for, ["alice", "bob", "eve"])
    return site


@pytest.fixture
def session(site):
    with gds.connect(site.factory, token=site.alice) as session:
        yield session


def perform(site, session, *activities):
    return calls.perform(session.handle, *activities, token=site.alice)


def to_url(url, name="d"):
    return f'<deliverToURL name="{name}"><fromLocal from="rows"/><toURL>{calls.text(url)}</toURL></deliverToURL>'


def everything(site):
    with site.site.container.state.transaction() as state:
        return str(state.exec_driver_sql("select * from audit_records").all())


def test_a_query_is_recorded_with_its_caller_its_document_and_the_checksum_of_its_result(site, session):
    data = calls.payload(perform(site, session, query("select n from t where n < ?", "3")), "rows")
    record = last(site)
    has(record, user="alice", address="127.0.0.1", resource="data", operation="perform", outcome="completed")
    has(record, rows=2, bytes_out=len(data), fault=None, writes=None)
    assert record["started"] <= record["ended"]
    assert record["parts"] == [{"kind": "result", "name": "rows", "place": "reply", "rows": 2, **measures(data)}]
    document = records.document_of(site, record)
    assert "select n from t where n &lt; ?" in document
    assert record["document_sha256"] == hashlib.sha256(document.encode()).hexdigest()


def test_a_stored_request_is_recorded_with_its_parameters_and_can_be_run_again(site, session):
    statement = query("select ? as n").replace("<expression>", '<sqlParameter position="1" from="p"/><expression>')
    perform(site, session, f'<request name="r"><parameter name="p"/>{statement}</request>')
    has(last(site), operation="store", outcome="completed")
    perform(site, session, '<execute requestName="r"><withParameter name="p">frog</withParameter></execute>')
    document = records.document_of(site, last(site))
    with gds.connect(site.factory, token=site.alice) as another:
        assert another.perform(document)["rows"].split() == [b"n", b"frog"]


def test_a_long_document_is_cut_between_characters_and_has_the_digest_of_the_whole(site, session):
    seen = []
    for end in ("a", "b", "ab"):
        perform(site, session, query(f"select '{end[1:]}{'é' * 5000}{end[0]}'"))
        assert 2046 < len(records.document_of(site, last(site)).encode()) <= 2048 < last(site)["document_bytes"]
        seen.append(last(site)["document_sha256"])
    assert len(set(seen)) == 3


def test_a_delivery_and_an_input_have_their_places_and_checksums(site, session, out):
    url = f"{out.as_uri()}/t.csv"
    session.perform(calls.document(query("select n from t where n < 3"), to_url(url)))
    file = measures((out / "t.csv").read_bytes())
    assert last(site)["parts"] == [{"kind": "delivery", "name": "d", "place": url, "rows": 2, **file}]
    session.perform(calls.document(calls.from_url(url, "rows"), load("copy", 'create="true"', element="csvStream")))
    assert last(site)["parts"][0] == {"kind": "input", "name": "fetch", "place": url, "rows": 2, **file}
    has(last(site), writes="applied", rows_changed=2, bytes_in=file["bytes"])


def test_a_failed_request_has_its_fault_and_neither_a_checksum_nor_applied_writes(site, session, out):
    failing = [update("insert into t values (9)"), query("select nothing from t"), to_url(f"{out.as_uri()}/no.csv")]
    with pytest.raises(errors.SqlError):
        session.perform(calls.document(*failing))
    has(last(site), outcome="failed", fault="sql-error", writes="not-applied", rows_changed=0)
    assert [(part["whole"], part["sha256"]) for part in last(site)["parts"]] == [(False, None)] * 2


def test_a_stream_names_the_user_at_its_other_end(site, session):
    offer = calls.stream().replace("</outputStream>", "<reader>bob</reader></outputStream>")
    perform(site, session, query("select 1 as n"), offer)
    data = requests.get(f"{session.handle}/streams/s", headers=calls.bearer(site.bob), timeout=30).content
    has(last(site)["parts"][0], place="stream: bob at 127.0.0.1", **measures(data))


def test_both_ends_of_a_transfer_record_the_same_checksum(site, session):
    with gds.connect(site.factory, token=site.alice) as receiver:
        inlet = '<inputStream name="in"><toLocal name="rows"/></inputStream>'
        perform(site, receiver, inlet, load("pushed", 'create="true"'))
        push = f'<deliverToGDT name="d"><fromLocal from="rows"/><toGDT streamId="in">{receiver.handle}</toGDT>'
        session.perform(calls.document(query("select 1 as n"), push + "</deliverToGDT>"))
    parts = {part["kind"]: part for record in records.of(site)[-2:] for part in record["parts"]}
    assert parts["delivery"]["sha256"] == parts["input"]["sha256"] is not None
    assert parts["delivery"]["bytes"] == parts["input"]["bytes"] > 0
    assert receiver.handle[-32:] not in everything(site)


def test_a_write_in_a_session_transaction_reads_as_applied_only_after_the_commit(site, session):
    with session.transaction():
        session.update("insert into t values (10)")
        has(last(site), outcome="uncommitted", writes="pending")
    begin, write, commit = records.of(site)[-3:]
    has(write, outcome="completed", writes="applied", rows_changed=1)
    assert (begin["operation"], commit["operation"]) == ("beginTransaction", "commitTransaction")
    assert begin["transaction"] == write["transaction"] == commit["transaction"] is not None


@pytest.mark.parametrize("ending", ["rollback", "failure", "destroy", "refused commit"])
def test_a_write_whose_transaction_ends_otherwise_reads_as_rolled_back(site, session, ending):
    perform(site, session, "<beginTransaction/>")
    session.update("insert into child values (1)")
    write = last(site)["id"]
    if ending == "rollback":
        perform(site, session, "<rollbackTransaction/>")
    elif ending == "destroy":
        session.close()
    else:
        with pytest.raises(calls.Fault):
            perform(site, session, query("select nothing") if ending == "failure" else "<commitTransaction/>")
        has(last(site), id=write + 1, outcome="failed", fault="sql-error")
    has(records.of(site, before=write + 1)[-1], outcome="rolled-back", writes="not-applied")


def test_a_retry_does_not_read_as_a_second_write(site, session):
    for expected in ({"writes": "applied", "rows_changed": 1}, {"writes": "skipped", "rows_changed": 0}):
        session.update("insert into t values (11)", request_id="once")
        has(last(site), **expected)


def test_a_detached_request_leads_to_the_reads_of_its_result(site):
    kept = detach(site.factory, "select n from t where n < 4", token=site.alice)
    kept.wait()
    (delivery, _) = records.once(lambda: last(site)["ended"] and last(site))["parts"]
    has(delivery, kind="delivery", rows=3, whole=True)
    data = b"".join(kept.export())
    has(last(site), operation="download", user="alice", outcome="completed", rows=3)
    has(last(site)["parts"][0], name="csvStream", **measures(data))
    assert site.url + last(site)["service"] == delivery["place"] != kept.handle
    list(kept.page(1, 5))
    has(last(site), operation="getRows", rows=2)
    with gds.connect(kept.handle, token=site.alice) as session:
        session.perform(calls.document(query("select 1")))
    assert (site.url + last(site)["service"]).startswith(delivery["place"] + "/~")


def test_a_read_of_a_kept_result_whose_caller_hangs_up_is_not_left_running(site):
    kept = detach(site.factory, f"select i, hex(zeroblob(500)) from ({calls.ENDLESS} limit 40000)", token=site.alice)
    kept.wait()
    url = urlsplit(f"{kept.handle}/streams/csvStream")
    with socket.create_connection((url.hostname, url.port)) as caller:
        caller.sendall(f"GET {url.path} HTTP/1.1\r\nAuthorization: Bearer {site.alice}\r\n\r\n".encode())
        assert b"200" in caller.recv(20)
    record = records.once(lambda: last(site)["ended"] and last(site))
    has(record, operation="download", outcome="terminated", fault="caller-gone")
    has(record["parts"][0], whole=False, sha256=None)


def test_refusals_and_denials_are_recorded(site, session):
    for user, url, body, expected in [
        (None, site.factory, "<o:createService/>", ("denied", "not-authenticated", "createService")),
        ("eve", site.factory, "<o:createService/>", ("denied", "not-permitted", "createService")),
        ("bob", session.handle, "<o:destroy/>", ("denied", "not-permitted", "destroy")),
        (None, site.factory, "<broken", ("refused", "bad-message", "POST")),
        (
            "alice",
            session.handle,
            f"<g:perform>{calls.document('<x/>')}</g:perform>",
            ("refused", "bad-document", "perform"),
        ),
    ]:
        with pytest.raises(calls.Fault):
            calls.call(url, body, user and getattr(site, user))
        has(last(site), user=user, address="127.0.0.1", resource="data")
        assert (last(site)["outcome"], last(site)["fault"], last(site)["operation"]) == expected
    assert "<x/>" in records.document_of(site, last(site))
    assert requests.get(f"{session.handle}/streams/s%00", headers=calls.bearer(site.eve), timeout=30).status_code == 403
    has(last(site), user="eve", outcome="denied", operation="GET")


def test_no_token_and_no_handle_is_recorded(site, session):
    def pull(token):
        source = f'<fromGDT streamId="s" token="{token}">{session.handle}</fromGDT>'
        return f'<deliverFromGDT name="g">{source}<toLocal name="rows"/></deliverFromGDT>'

    before = last(site)["id"]
    for activity in [
        pull("s3cret"),
        pull("not s3cret&amp;"),
        calls.from_url("http://me:s3cret@127.0.0.1/?x=1&X-Amz-Signature=s3cret"),
        query(f"select nothing, '{site.bob}'"),
    ]:
        with pytest.raises(calls.Fault):
            perform(site, session, activity)
    header = "<s:Header><Security><UsernameToken><Password>s3cret</Password></UsernameToken></Security></s:Header>"
    with pytest.raises(calls.Fault):
        calls.post(session.handle, calls.envelope(f"<g:perform>{calls.document()}</g:perform>", header))
    assert last(site)["id"] == before + 5
    for secret in ("s3cret", site.alice, site.bob, session.handle[-32:]):
        assert secret not in everything(site)


def test_sql_that_only_looks_like_a_secret_is_recorded_as_it_ran(site, session):
    sql = """select ' token="a" ', 'http://host/0123456789abcdef0123456789abcdef?page=2'"""
    perform(site, session, query(sql))
    assert sql in records.document_of(site, last(site))


@contextmanager
def failing(site, statement):
    def execute(sql):
        with site.site.container.state.transaction() as state:
            state.exec_driver_sql(sql)

    execute(f"create trigger full before {statement} on audit_records begin select raise(abort, 'disk is full'); end")
    try:
        yield
    finally:
        execute("drop trigger full")


def test_a_request_that_cannot_be_recorded_does_not_run(site, session, caplog):
    with failing(site, "insert"), pytest.raises(errors.AuditUnavailable):
        session.update("insert into t values (777)")
    assert list(session.query("select count(*) from t where n = 777")) == [(0,)]
    assert "disk is full" in caplog.text
    assert "777" not in json.dumps(caplog.messages)


def test_an_outcome_that_cannot_be_written_at_once_is_written_later(site, session):
    with failing(site, "update"):
        assert session.update("insert into t values (12)") == 1
        has(last(site), outcome="running")
    site.site.container.audit.catch_up()
    has(last(site), outcome="completed", writes="applied")


def test_rows_count_as_changed_only_once_and_only_when_they_are_committed(start_site, make_sqlite):
    url = f"sqlite:///{make_sqlite(TABLES)}"
    site = start_site(resources={"data": {"url": url, "write_url": url}})

    def changed():
        total = search.usage_since(site.site.container.state, 0).by_resource["data"]["rows_changed"]
        assert total == sum(it["rows_changed"] for it in records.of(site) if it["writes"] != "pending")
        return total

    with gds.connect(site.factory) as session:
        with pytest.raises(ZeroDivisionError), session.transaction():
            assert session.update("delete from t") == 3
            raise ZeroDivisionError
        assert changed() == 0
        with pytest.raises(errors.SqlError), session.transaction():
            session.update("delete from t")
            assert changed() == 0
            session.update("insert into child values (1)")
        with pytest.raises(errors.SqlError):
            session.perform(calls.document(update("delete from t"), update("delete from nowhere", name="v")))
        assert changed() == 0
        for _ in range(2):
            with session.transaction():
                assert session.update("delete from t", request_id="a") == 3
        assert changed() == 3
