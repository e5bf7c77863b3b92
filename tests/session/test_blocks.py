"""Streams in blocks, read by zeep with its default settings."""

import pytest
import requests
import zeep
from lxml import etree

from tests import calls
from tests.calls import Fault, perform, query, stream
from tests.formats import readers

pytestmark = pytest.mark.slow

THIRTY_MEGABYTES = f"select i, '{'x' * 1000}' as v from ({calls.ENDLESS} limit 30000) t"


@pytest.fixture(scope="module", params=["postgresql", "sqlite"])
def site(start_module_site, request):
    return start_module_site(request.getfixturevalue("empty_postgres_url") if request.param == "postgresql" else None)


@pytest.fixture
def stub(session):
    with requests.Session() as http:
        yield zeep.Client(f"{session.handle}?wsdl", transport=zeep.Transport(session=http)).service


def start(stub, *activities):
    stub.perform(etree.fromstring(calls.document(*activities)))


def read_all(ask):
    data, number = b"", 1
    while True:
        reply = ask(number)
        for block in reply.block:
            assert block.number == number
            data, number = data + block._value_1, number + 1
        if reply.end:
            assert (reply.end.blocks, reply.end.bytes) == (number - 1, len(data))
            return data


@pytest.mark.parametrize("operation", ["getBlock", "getNBlocks", "getFully"])
def test_a_result_of_30_megabytes_arrives(stub, session, operation):
    expected = b"".join(session.export(THIRTY_MEGABYTES))
    assert len(expected) > 30_000_000
    start(stub, '<request name="r">', query(THIRTY_MEGABYTES), stream(), "</request>")
    asks = {
        "getBlock": lambda number: stub.getBlock("s", number),
        "getNBlocks": lambda number: stub.getNBlocks("r/s", number, 1000),
        "getFully": lambda _: stub.getFully("s"),
    }
    assert read_all(asks[operation]) == expected
    assert calls.status(session.handle) == "COMPLETED"


def test_a_blob_of_12_megabytes_arrives(stub, session):
    is_sqlite = session.service_data("driverType")[0].text == "sqlite3"
    blob = "zeroblob(12000000)" if is_sqlite else "decode(repeat('00', 12000000), 'hex')"
    start(stub, query(f"select {blob}", output="webRowSetStream"), stream())
    assert readers.rowset_cells(read_all(lambda number: stub.getBlock("s", number)))[0][0][0] == "A" * 16_000_000


def get(handle, number):
    reply = calls.call(
        handle, f"<g:getBlock><g:streamId>s</g:streamId><g:blockNumber>{number}</g:blockNumber></g:getBlock>"
    )
    return [(dict(part.attrib), part.text) for part in reply]


def test_a_block_whose_reply_was_lost_comes_again_and_none_can_be_skipped(session):
    perform(session.handle, query(calls.ENDLESS), stream())
    blocks = [get(session.handle, number) for number in (1, 2, 3)]
    assert get(session.handle, 3) == blocks[2] != blocks[1]
    for number in (2, 5):
        with pytest.raises(Fault, match="ask for one from 3 to 4"):
            get(session.handle, number)
    with pytest.raises(Fault, match="whole number from 1"):
        get(session.handle, 0)
    assert get(session.handle, 4)[0][0] == {"number": "4"}


def test_the_end_comes_again_until_the_next_request(session):
    perform(session.handle, query("select 1 as n"), stream())
    last = [({"number": "1"}, "bgoxCg=="), ({"blocks": "1", "bytes": "4"}, None)]
    assert get(session.handle, 1) == get(session.handle, 1) == last
    with pytest.raises(Fault, match="from 1 to 1"):
        get(session.handle, 2)
    perform(session.handle, query("select 1 where 1 = 0", output="jsonStream"), stream())
    assert get(session.handle, 1) == [({"blocks": "0", "bytes": "0"}, None)]


def test_a_late_failure_is_a_fault_every_time_and_never_an_end(stub, session):
    sql = f"select v, abs(-9223372036854775807 - case when i = 20000 then 1 else 0 end) from ({THIRTY_MEGABYTES}) u"
    start(stub, query(sql), stream())
    with pytest.raises(zeep.exceptions.Fault, match=r"overflow|out of range"):
        read_all(lambda number: stub.getBlock("s", number))
    with pytest.raises(Fault, match=r"overflow|out of range"):
        get(session.handle, 1)
