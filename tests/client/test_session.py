import subprocess
import sys
import time
from datetime import date
from decimal import Decimal

import pytest

import gds
from gds.errors import (
    BadDocument,
    BadMessage,
    IncompleteResult,
    NoSuchService,
    ServiceHasTerminated,
    ServiceUnreachable,
)
from tests import calls
from tests.servers.programs import free_port


def test_a_result_is_rows_batches_or_a_table_and_is_read_once(session):
    sql = f"{calls.ENDLESS} limit 120000"
    assert [column.name for column in session.query(sql).columns] == ["i", "'some text'"]
    sizes = [batch.num_rows for batch in session.query(sql).batches()]
    assert len(sizes) > 1
    assert sum(sizes) == session.query(sql).table().num_rows == 120000
    result = session.query("select ?, ?, ?", [date(2024, 2, 29), Decimal("2.50"), Decimal(7)])
    assert list(result) == [("2024-02-29", 2.5, 7)]
    with pytest.raises(ValueError, match="read once"):
        result.table()


@pytest.mark.parametrize("parameters", ["ab", {"a": 1}, [object()]])
def test_parameters_that_would_be_misread_are_refused(session, parameters):
    with pytest.raises(TypeError):
        session.query("select ?", parameters)


def test_a_new_request_ends_an_unread_result_visibly(session):
    endless = iter(session.query(calls.ENDLESS))
    assert list(session.query("select 2")) == [(2,)]
    with pytest.raises(IncompleteResult, match="later request"):
        list(endless)


def test_a_small_result_can_be_read_while_the_session_runs_others(session):
    outer = session.query("select id from chromosome where id < 4")
    assert [next(iter(session.query("select ? * 2", row))) for row in outer] == [(2,), (4,), (6,)]


def test_closing_destroys_the_session_and_fails_an_unread_result(site):
    with gds.connect(site.factory) as session:
        small = session.query("select 1")
        endless = iter(session.query(calls.ENDLESS))
    assert list(small) == [(1,)]
    with pytest.raises(ServiceHasTerminated, match="destroyed"):
        session.schema()
    with pytest.raises(ServiceHasTerminated, match="closed before the end"):
        list(endless)


@pytest.mark.parametrize("skew", [0, -7200, 7200])
def test_the_session_is_renewed_whatever_the_services_clock_says(start_site, clock, skew):
    clock.ahead = skew
    with gds.connect(start_site(clock=clock, longest_session_seconds=1.5).factory) as session:
        time.sleep(2)
        assert calls.status(session.handle) == "IDLE"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("UTF-8", "UTF-16").encode("utf-16"),
        lambda text: b"\xfe\xff" + text.replace("UTF-8", "UTF-16").encode("utf-16-be"),
        lambda text: text[text.index("\n") :].encode("utf-16"),
        lambda text: text.replace("UTF-8", "windows-1252").encode("cp1252"),
    ],
)
def test_a_document_keeps_its_text_and_its_line_numbers_however_it_is_saved(session, save):
    text = '<?xml version="1.0" encoding="UTF-8"?>\n<!-- é -->\n' + calls.document(calls.query("select 'é' as v"))
    text = text.replace(" xmlns=", "\n xmlns=")
    assert session.perform(save(text)) == {"rows": "v\né\n".encode()}
    with pytest.raises(BadDocument) as raised:
        session.perform(save(text.replace("csvStream", "cvsStream")))
    assert raised.value.line == 4


def test_a_wrong_address_is_explained(site, web):
    for address, error, cause in [
        (f"http://127.0.0.1:{free_port()}/a", ServiceUnreachable, "Connection refused"),
        (f"{web.url}/a", ServiceUnreachable, "did not answer as a grid service"),
        (f"{site.url}/data/frogGenome", BadMessage, f"its factory: {site.factory}$"),
        (f"{site.url}/data/frogGenome.csv?sql=select+1", BadMessage, f"its factory: {site.factory}$"),
        (site.factory + "s", NoSuchService, "registry"),
        (site.url, NoSuchService, "registry"),
        (site.registry, BadMessage, "no operation 'createService'"),
        ("frogGenome", BadMessage, "not the address"),
    ]:
        with pytest.raises(error, match=cause):
            gds.connect(address)
    gds.connect(f"{site.factory}?wsdl").close()


def test_the_client_loads_arrow_only_to_read_rows():
    code = "import sys, gds; gds.connect, gds.KeptResult, gds.Jobs, gds.Distribution; print('pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
