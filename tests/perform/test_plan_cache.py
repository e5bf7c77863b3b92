"""A query that repeats an earlier one's shape uses its plan again, and is answered as if it had been planned anew."""

import random
import re

import pytest
import requests

from gds.container.access.caller import Caller
from gds.perform import engine
from gds.perform.plan_cache import PlanCache
from gds.services.session.sessionless import ResourceAccess
from tests import calls

NIL = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:nil="true"'
TEXTS = ["", " ", "7", "07", "1.50", "-3e2", "x", "a\nb", "YQ==", "&lt;&amp;", "é", "true", "9" * 30]
SQL = ["select ? as v", "select typeof(?) as v, 1 as w", "select 5 > ? as v", "select ?, ?", "select v", "drop ?", ""]
PARAMETERS = [
    '<sqlParameter position="1">{}</sqlParameter>',
    '<sqlParameter position="1" type="integer">{}</sqlParameter>',
    '<sqlParameter position="1" type="binary" encoding="base64">{}</sqlParameter>',
    f'<sqlParameter position="1" {NIL}>{{}}</sqlParameter>',
    '<sqlParameterList position="1"><item>{0}</item><item>1{0}</item></sqlParameterList>',
    '<sqlParameter position="1">1</sqlParameter><dataResource>{}</dataResource>',
]


def message(parameter, sql, output="jsonStream", dialect=f' xmlns="{calls.TYPES}"', before=""):
    query = f'{parameter}<expression>{sql}</expression><{output} name="rows"/>'
    activity = f'<sqlQueryStatement name="q">{query}</sqlQueryStatement>'
    document = f"<gridDataServicePerform{dialect}>{activity}</gridDataServicePerform>"
    return calls.envelope(f"<g:perform>{before}{document}</g:perform>").encode()


def random_messages(chance):
    for _ in range(25):
        parameter, output = chance.choice(PARAMETERS), chance.choice(["jsonStream", "csvStream"])
        dialect = chance.choice(["", f' xmlns="{calls.TYPES}"'])
        for _ in range(12):
            sql = "select 17 in (?) as v" if "List" in parameter else chance.choice(SQL[:3] * 4 + SQL)
            yield message(parameter.format(chance.choice(TEXTS)), sql, output, dialect, chance.choice(["", "", "\n"]))


def answers(site, messages):
    handle, records = calls.create(site.factory), []
    site.site.container.audit.listeners.append(records.append)
    with requests.Session() as http:
        replies = [http.post(handle, it, headers=calls.HEADERS).text for it in messages]
    replies = [re.sub(r"<ogsi:(timestamp|originator)>.*?</ogsi:\1>", "", it) for it in replies]
    return replies, [(it.outcome, it.message, it.document_sha256, it.parts, it.rows) for it in records]


@pytest.fixture
def planned(monkeypatch):
    plans, plan = [], engine.plan
    monkeypatch.setattr(engine, "plan", lambda *arguments: plans.append(None) or plan(*arguments))
    return plans


def test_replies_and_records_are_those_of_plans_made_anew(start_site, monkeypatch, planned):
    messages = list(random_messages(random.Random(1)))
    cached, count = answers(start_site(), messages), len(planned)
    monkeypatch.setattr(PlanCache, "shape_of", lambda *_: None)
    assert cached == answers(start_site(), messages)
    assert len(planned) - count > count + 40
    assert {outcome for outcome, *_ in cached[1]} == {"completed", "failed", "refused"}


def test_each_session_plans_a_shape_once(start_site, planned):
    site = start_site()
    for handle in (calls.create(site.factory), calls.create(site.factory)):
        for number in range(3):
            reply = calls.perform(handle, calls.query(f"select ? + {number} as n", str(number)))
            assert calls.payload(reply, "rows").split() == [b"n", b"%d" % (2 * number)]
    assert len(planned) == 2


def test_a_long_query_is_not_kept(start_site, planned):
    handle = calls.create(start_site().factory)
    for _ in range(2):
        calls.perform(handle, calls.query("select length(?)", "x" * 10_000))
    assert len(planned) == 2


@pytest.mark.parametrize("node", ["<!-- a comment -->", "<?an instruction?>"])
def test_a_misplaced_document_to_store_is_refused_like_any_invalid_one(start_site, node):
    reply = requests.post(calls.create(start_site().factory), message(f"<createResource>{node}</createResource>", ""))
    assert "bad-document" in reply.text


def test_requests_that_run_at_once_without_a_session_each_keep_a_plan(start_site, planned):
    access = ResourceAccess.open(start_site().site.container, "frogGenome", Caller(), "/data/frogGenome")
    for _ in range(3):
        replies = [access.stream(calls.document(calls.query("select ? as n", str(n))).encode()) for n in range(2)]
        assert [b"".join(reply.chunks) for reply in replies] == [b"n\n0\n", b"n\n1\n"]
    assert len(planned) == 2
