"""A request that is soon over is supervised by its caller's thread, and ends as any other does."""

import pytest

from gds.perform import run
from tests import calls

ROWS = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 50) select i from n"
# The seconds for which the caller's thread waits, and the bytes that it takes, before it hands over.
WAYS = {"whole": (20, 1 << 20), "too slow": (0, 1 << 20), "too large": (20, 300), "just too large": (20, 560)}


@pytest.fixture(params=WAYS.values(), ids=WAYS)
def watched(request, monkeypatch, start_site):
    monkeypatch.setattr(run, "_INLINE_SECONDS", request.param[0])
    monkeypatch.setattr(run, "_INLINE_BYTES", request.param[1])
    site, records = start_site(running_requests=1), []
    site.site.container.audit.listeners.append(records.append)
    return calls.create(site.factory), records


def test_it_is_recorded_and_gives_up_its_place_before_its_reply(watched):
    handle, records = watched
    for count in (1, 2):
        reply = calls.perform(handle, calls.query(ROWS, output="jsonStream"))
        assert calls.payload(reply, "rows") == b"".join(b'{"i":%d}\n' % i for i in range(1, 51))
        assert [(it.outcome, it.rows, it.parts[0].whole) for it in records] == [("completed", 50, True)] * count
        assert calls.status(handle) == "COMPLETED"


@pytest.mark.parametrize(
    ("sql", "code"),
    [("select * from nowhere", "sql-error"), (f"{ROWS} union all select char(27)", "value-does-not-fit")],
)
def test_its_failure_is_a_fault_with_one_record(watched, sql, code):
    handle, records = watched
    with pytest.raises(calls.Fault) as fault:
        calls.perform(handle, calls.query(sql))
    assert (fault.value.code, calls.status(handle), calls.last_fault_code(handle)) == (code, "ERROR", code)
    assert [(it.outcome, it.fault) for it in records] == [("failed", code)]
