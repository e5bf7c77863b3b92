"""Each kind of recipient, given the same delivery more than once."""

import hashlib
import json

import openpyxl
import pytest

from gds.container.access.caller import Caller
from gds.errors import (
    AddressRefused,
    BadMessage,
    NotFound,
    NotPermitted,
    SqlError,
    TableNotEmpty,
    TransferFailed,
    TransferRefused,
)
from gds.services.distribution.recipients.lookup import recipient_for
from tests.distribution.deliveries import changes, deliver, make_delivery, rules_of, sql, writable
from tests.servers.mail import mail_server
from tests.servers.web import web_server

ONE, TWO = ("1", "Kermit"), ("2", "Robin")


@pytest.fixture(scope="module")
def mailbox():
    with mail_server() as server:
        yield server


@pytest.fixture(scope="module")
def web():
    with web_server() as server:
        yield server


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def database(make_sqlite):
    return make_sqlite("create table unused (n)")


@pytest.fixture(scope="module")
def far(start_module_site, database):
    return start_module_site(resources={"data": writable(database)})


@pytest.fixture(scope="module")
def site(start_module_site, mailbox, web, folder, far, sample):
    urls = {"out": folder.as_uri(), "web": web.url, "far": far.url}
    remotes = {name: {"url": f"{url}/", "write": True} for name, url in urls.items()}
    resources = {"sample": {"url": sample["url"]}}
    return start_module_site(resources=resources, remotes=remotes | {"mail": mailbox.remote | {"encrypt": False}})


def test_a_folder_has_each_delivery_once_in_order(site, folder):
    first, tenth = changes(("insert", *ONE), whole=True, number=9), changes(("delete", "1", None), number=10)
    for delivery in first, tenth, tenth:
        attempt = deliver(site, delivery, recipient=f"{folder.as_uri()}/each/", format="CSV")
    files = sorted((folder / "each").iterdir())
    assert [it.name for it in files] == [f"0000000009-{first.id}.whole.csv", f"0000000010-{tenth.id}.changes.csv"]
    assert files[1].read_text().splitlines() == ["gds_change,id,name", "delete,1,"]
    assert (attempt.bytes, attempt.rows) == (files[1].stat().st_size, 1)


def test_a_file_is_replaced_in_the_format_of_its_suffix_but_never_by_changes(site, folder):
    for row in ONE, TWO:
        deliver(site, make_delivery(row), recipient=(url := f"{folder.as_uri()}/frogs.jsonl"))
    with pytest.raises(AddressRefused, match="would be lost"):
        deliver(site, changes(("insert", *ONE)), recipient=url)
    assert json.loads((folder / "frogs.jsonl").read_text()) == {"id": 2, "name": "Robin"}


def test_a_file_called_xlsx_is_a_workbook(site, folder):
    deliver(site, make_delivery(TWO), recipient=(folder / "frogs.XLSX").as_uri())
    assert list(openpyxl.load_workbook(folder / "frogs.XLSX").active.values) == [("id", "name"), (2, "Robin")]


def test_a_path_that_an_ftp_server_refuses_is_refused_for_good(start_site, new_store):
    (store := new_store("ftp")).put("file", b"")
    with pytest.raises(TransferRefused, match="550"):
        deliver(start_site(remotes={"ftp": store.remote}), make_delivery(ONE), recipient=store.url("file/"))


def test_a_status_has_no_rows(site, folder):
    deliver(site, delivery := make_delivery(ONE), recipient=f"{folder.as_uri()}/status.json", information="status")
    status = json.loads(text := (folder / "status.json").read_text())
    assert (status["deliveryId"], status["inserts"], "Kermit" in text) == (delivery.id, 1, False)


def test_mail_that_is_sent_again_keeps_its_id_and_is_audited(site, mailbox):
    delivery, records = make_delivery(ONE), []
    site.site.container.audit.listeners.append(records.append)
    for address in "alice@partner.test", "mailto:alice@partner.test":
        deliver(site, delivery, recipient=address, protocol="smtp", format="WebRowSet")
    first, second = mailbox.messages()
    assert first["Message-ID"] == second["Message-ID"] == f"<{delivery.id}@site.test>"
    (content,) = (it.get_content() for it in second.iter_attachments())
    part = records[-1].parts[-1]
    assert (part.place, part.sha256) == ("mailto:alice@partner.test", hashlib.sha256(content).hexdigest())
    with pytest.raises(TransferRefused, match="550 No such user"):
        deliver(site, delivery, recipient="unknown@lab.test")


@pytest.mark.parametrize(("status", "error"), [(503, TransferFailed), (429, TransferFailed), (403, TransferRefused)])
def test_a_web_server_gets_the_id_and_may_refuse_for_now_or_for_good(site, web, status, error):
    with pytest.raises(error, match=f"{status} No") as raised:
        deliver(site, delivery := make_delivery(ONE), recipient=web.publish("/hook", b"", f"{status} No"))
    assert (raised.type, web.seen[-1][1]["Idempotency-Key"]) == (error, delivery.id)


@pytest.mark.parametrize(
    ("terms", "error"),
    [
        ({"recipient": "ftp://127.0.0.1:1/in/"}, AddressRefused),
        ({"recipient": "mallory@elsewhere.test"}, AddressRefused),
        ({"recipient": "alice@partner.test\nBcc: bob@lab.test"}, AddressRefused),
        ({"recipient": "frogs"}, AddressRefused),
        ({"recipient": "alice@partner.test", "protocol": "FTP"}, BadMessage),
        ({"recipient": "alice@partner.test", "format": "xls"}, BadMessage),
        ({"recipient": "alice@partner.test", "table": "t"}, BadMessage),
        ({"recipient": "{far.factory}"}, BadMessage),
        ({"recipient": "{far.factory}", "table": "t", "mode": "merge"}, BadMessage),
        ({"recipient": "{far.registry}", "table": "t"}, BadMessage),
        ({"recipient": "{site.factory}", "table": "t"}, NotPermitted),
    ],
)
def test_a_wrong_recipient_is_refused_without_a_connection(site, far, terms, error):
    rules = rules_of("propagation", **terms | {"recipient": terms["recipient"].format(site=site, far=far)})
    with pytest.raises(error):
        recipient_for(rules, site.site.jobs.for_caller(Caller()))


def test_a_table_takes_a_delivery_once_also_after_an_alter_and_never_doubles_rows_unasked(site, far, database):
    first, to = make_delivery(ONE), {"recipient": far.factory, "table": "plain"}
    for more in {}, {}, {"mode": "append"}:
        deliver(site, first, **to, **more)
    with pytest.raises(TableNotEmpty, match="could double"):
        deliver(site, second := make_delivery(ONE, TWO), **to)
    assert sql(database, "select * from plain") == [(1, "Kermit")]
    deliver(site, second, **to, mode="replace")
    assert sql(database, "select * from plain") == [(1, "Kermit"), (2, "Robin")]


def test_two_propagations_of_one_delivery_do_not_suppress_each_other(site, far, database):
    delivery = make_delivery(ONE, key=["id"])
    for name in "left_one", "right_one":
        deliver(site, delivery, f"/{name}", recipient=far.factory, table=name)
        assert sql(database, f"select * from {name}") == [(1, "Kermit")]
    with pytest.raises(SqlError, match="replace"):
        deliver(site, make_delivery(("1", "Piggy"), key=["id"]), recipient=far.factory, table="left_one")


def test_changes_spare_other_rows_and_a_second_whole_leaves_no_stale_ones(site, far, database):
    to = {"recipient": far.factory, "table": "followed"}
    with pytest.raises(NotFound, match="Changes need the table"):
        deliver(site, changes(("update", *ONE)), **to)
    sql(database, "create table followed (id integer primary key, name text)")
    sql(database, "insert into followed values (9, 'own')")
    deliver(site, changes(("insert", *ONE), ("insert", *TWO), whole=True, number=1), **to)
    deliver(site, changes(("delete", "1", None), ("update", "2", "Rob")), **to)
    again = changes(("insert", "3", "Fozzie"), whole=True, number=3)
    with pytest.raises(TableNotEmpty, match="would stay"):
        deliver(site, again, **to, mode="upsert")
    assert sql(database, "select * from followed") == [(2, "Rob"), (9, "own")]
    deliver(site, again, **to, mode="replace")
    assert sql(database, "select * from followed") == [(3, "Fozzie")]


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_other_databases_tell_an_empty_table_from_one_with_rows(request, start_site, server):
    running = request.getfixturevalue(server)
    name = running.create_database("grant all on schema public to writer" if server == "postgres" else "select 1")
    site = start_site(resources={"data": {"url": running.url(name), "write_url": running.url(name, "writer")}})
    to = {"recipient": site.factory, "table": 'A "b` c'}
    for delivery in make_delivery(), make_delivery(ONE):
        deliver(site, delivery, **to)
    with pytest.raises(TableNotEmpty):
        deliver(site, make_delivery(ONE), **to)


def test_another_table_takes_the_changes_that_the_first_has_had(site, far, database):
    whole = changes(("insert", *ONE), whole=True, number=1)
    for table in "before", "after":
        deliver(site, whole, recipient=far.factory, table=table)
    assert sql(database, "select * from after") == [(1, "Kermit")]


@pytest.mark.parametrize("kind", ["gsiftp", "sftp", "s3"])
def test_a_remote_folder_has_a_repeated_delivery_once(start_site, new_store, kind):
    site, delivery = start_site(remotes={"far": (store := new_store(kind)).remote}), make_delivery(ONE)
    for _ in range(2):
        deliver(site, delivery, recipient=store.url("in/"), format="csv")
    files = {name: data.split() for name, data in store.files().items()}
    assert files == {f"in/0000000001-{delivery.id}.csv": [b"id,name", b"1,Kermit"]}
