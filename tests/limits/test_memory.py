"""Large documents count against the budget for as long as the site holds them, and their memory is given back."""

import re
from pathlib import Path

import pytest

from tests import calls
from tests.calls import Fault
from tests.limits.users import HOLDING, ONE
from tests.servers.process import gds_serve
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow


def large(megabytes, sql="select length(?) as n"):
    return calls.query(sql, "x" * int(megabytes * 2**20))


@pytest.mark.parametrize("is_stored", [False, True])
def test_queued_documents_count_until_they_end(users, is_stored):
    alice, _, stranger = users(anonymous_memory_megabytes=4, user_requests=1)
    request, sessions = large(0.5) + calls.stream(), [stranger.session() for _ in range(3)]
    if is_stored:
        for session in sessions:
            stranger.perform(session, f'<request name="r" run="false">{request}</request>')
        request = '<execute requestName="r"/>'
    stranger.start(HOLDING)
    for session in sessions[:2]:
        stranger.perform(session, request)
    with pytest.raises(Fault, match=r"limits\.anonymous_memory_megabytes"):
        stranger.perform(sessions[2], request)
    assert alice.run(large(0.5)) == b"n\n524288\n"
    stranger.perform(sessions[0], "<terminate/>")
    stranger.perform(sessions[2], request)
    assert calls.status(sessions[2]) == "PROCESSING"


def test_a_document_that_fits_the_budget_runs_again_and_again(users):
    *_, stranger = users(anonymous_memory_megabytes=4)
    for _ in range(3):
        assert stranger.run(large(1.25)) == b"n\n1310720\n"


def test_the_memory_of_large_documents_is_given_back_while_their_sessions_live():
    with gds_serve("--port", 0) as server:

        def resident_megabytes():
            return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024

        calls.perform(calls.create(server.factory), ONE)
        before = resident_megabytes()
        for number in range(6):
            calls.perform(calls.create(server.factory), large(12))
            calls.perform(calls.create(server.factory), calls.query(f"select {number} /*{'x' * (12 << 20)}*/"))
            with pytest.raises(Fault, match="no such column"):
                calls.perform(calls.create(server.factory), large(12, "select ?, absent"))
        eventually(lambda: resident_megabytes() < before + 50, seconds=10)
