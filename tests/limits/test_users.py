"""No user can starve another, or read past a quota."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import requests

from gds.core.settings import Limits, extended
from tests import calls
from tests.calls import Fault, query, stream, stylesheet, transform
from tests.limits.users import HOLDING, ONE, User, published, users_of
from tests.results.keeping import delivery, numbers
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

COPY = stylesheet('<xsl:copy-of select="."/>', top="")
CHAIN = query("select 7", output="webRowSetStream") + transform(COPY) + transform(COPY, "out", "last", name="y")


def read(user, handle, name="s"):
    return requests.get(f"{handle}/streams/{name}", headers=calls.bearer(user.token), timeout=60)


def test_the_limits_in_force_are_service_data(users, site):
    alice, _, _ = users(query_seconds=2.5, running_requests=10, quota_rows=10**14)
    for handle in (alice.factory, alice.session()):
        calls.our_schemas().assertValid(alice.data(handle, "limits"))
        limits = {name: it.text for name, it in alice.limits(handle).items()}
        assert extended(Limits).model_fields.keys() - limits.keys() == {"query_rows", "quota_megabytes"}
        assert (limits["query_seconds"], limits["user_requests"], limits["quota_rows"]) == ("2.5", "5", str(10**14))
    assert User(site.factory).limits()["user_sessions"].text == "10000"


@pytest.mark.parametrize(
    ("setting", "activities"),
    [("user_sessions", ()), ("user_transactions", ("<beginTransaction/>",)), ("user_kept_results", (ONE, delivery()))],
)
def test_what_one_user_holds_does_not_count_against_another(users, setting, activities):
    alice, bob, _ = users(**{setting: 2})

    def take(user):
        if activities:
            reply = user.perform(handle := user.session(), *activities)
            return reply[0].text if "kept" in setting else handle
        return user.session()

    held = [take(alice), take(alice)]
    with pytest.raises(Fault, match=rf"limits\.{setting}"):
        take(alice)
    take(bob)
    alice.destroy(held[0])
    take(alice)


def test_one_user_keeps_at_most_half_of_the_disk_also_after_a_restart(start_site, url, tmp_path):
    options = {"resources": published(url), "folder": tmp_path, "kept_megabytes": 4}
    keeping = query("select hex(zeroblob(600000))") + delivery()
    alice, bob, _ = users_of(first := start_site(**options))
    alice.start(keeping)
    first.stop()
    alice.factory = bob.factory = start_site(**options).factory
    with pytest.raises(Fault, match=r"half of limits\.kept_megabytes"):
        alice.start(keeping)
    assert bob.run(keeping, result="keep").startswith(b"http")


def test_callers_without_a_token_count_together_even_at_the_same_moment(users):
    _, _, stranger = users(user_sessions=3)
    with ThreadPoolExecutor(8) as pool:
        attempts = [pool.submit(stranger.session) for _ in range(8)]
    assert sorted(getattr(it.exception(), "code", "") for it in attempts) == [""] * 3 + ["site-busy"] * 5


def test_a_flood_waits_in_its_own_queue_while_another_user_is_served(users):
    alice, bob, _ = users(running_requests=2, queue_length=2)
    holder, waiting, dropped = alice.start(HOLDING), alice.start(ONE, stream()), alice.start(HOLDING)
    with pytest.raises(Fault, match=r"limits\.queue_length"):
        alice.start(HOLDING)
    assert bob.run(ONE) == b"n\n1\n"
    assert alice.data(waiting, "runningRequests").find(".//{*}activity").get("rows") == "0"
    assert alice.perform(dropped, "<terminate/>")[-1].get("status") == "TERMINATED"
    alice.destroy(alice.start(HOLDING))
    alice.destroy(holder)
    assert read(alice, waiting).content == b"n\n1\n"


def test_a_wait_ends_in_a_fault_that_names_both_settings(users):
    alice, _, _ = users(user_requests=1, queue_seconds=0.1)
    alice.start(HOLDING)
    with pytest.raises(Fault, match=r"limits\.user_requests.*limits\.queue_seconds"):
        alice.run(ONE)


def test_a_caller_who_hangs_up_leaves_the_queue(start_site):
    user = User(start_site(running_requests=1).factory)
    user.start(HOLDING)
    with pytest.raises(requests.Timeout):
        requests.post(handle := user.session(), calls.perform_message(ONE), timeout=0.3)
    eventually(lambda: calls.status(handle) == "TERMINATED")


def test_a_request_in_a_transaction_does_not_queue_behind_those_that_may_await_its_locks(users):
    alice, _, _ = users(user_requests=1)
    handle = alice.start("<beginTransaction/>")
    alice.start(HOLDING)
    assert calls.payload(alice.perform(handle, ONE), "rows") == b"n\n1\n"


def test_a_pull_is_served_when_its_source_holds_the_only_place(users):
    alice, _, _ = users(running_requests=1)
    source = alice.start(ONE, stream())
    pull = f'<deliverFromGDT name="p"><fromGDT streamId="s">{source}</fromGDT><toLocal name="rows"/></deliverFromGDT>'
    assert alice.run(pull) == b"n\n1\n"


def test_a_push_to_two_requests_is_served_when_only_one_of_them_has_a_place(users):
    alice, _, _ = users(running_requests=1)
    relay = '<inputStream name="in"><toLocal name="rows"/></inputStream>' + stream()
    targets = [alice.start(relay), alice.start(relay)]
    pushes = [
        f'<deliverToGDT name="p{n}"><fromLocal from="rows"/><toGDT streamId="in">{it}</toGDT></deliverToGDT>'
        for n, it in enumerate(targets)
    ]
    alice.start(ONE, *pushes)
    assert [read(alice, it).content for it in targets] == [b"n\n1\n"] * 2


def test_chains_of_transforms_queue_for_processes_without_deadlock(start_site):
    user = User(start_site(xslt_processes=3, xpath_processes=1).factory)
    with ThreadPoolExecutor(4) as pool:
        assert all(b">7<" in it for it in pool.map(lambda _: user.run(CHAIN, result="last"), range(4)))


def test_one_user_cannot_hold_every_process(users):
    alice, bob, _ = users(xslt_processes=2, queue_seconds=0.5)
    alice.start('<inputStream name="in"><toLocal name="rows"/></inputStream>', transform(COPY))
    one = query("select 7", output="webRowSetStream") + transform(COPY)
    assert b">7<" in bob.run(one, result="out")
    with pytest.raises(Fault, match=r"half of limits\.xslt_processes"):
        alice.run(one, result="out")


def test_reading_the_schema_needs_a_place(start_site, url):
    site = start_site(resources=published(url), schema_readings=2, queue_seconds=0.1)
    alice, bob, _ = users_of(site)
    site.site.container.quotas.semaphore("schema_readings", "data").take("alice")
    assert bob.data(site.factory, "databaseSchema").find(".//{*}table").get("name") == "t"
    with pytest.raises(Fault, match=r"limits\.schema_readings"):
        alice.data(site.factory, "databaseSchema")


def test_a_quota_fails_a_request_whole_outlasts_a_restart_and_is_renewed(start_site, url, clock, tmp_path):
    options = {"resources": published(url), "clock": clock, "folder": tmp_path, "quota_rows": 100}
    alice, bob, _ = users_of(first := start_site(**options))
    assert alice.run(query(numbers(60))).count(b"\n") == 61
    first.stop()
    alice.factory = bob.factory = start_site(**options).factory
    with pytest.raises(Fault, match=r"100 rows \(limits\.quota_rows\)"):
        alice.run(query(numbers(41)))
    assert alice.limits()["quota_rows"].get("used") == "60"
    assert alice.run(query(numbers(40))).count(b"\n") == 41
    assert bob.run(query(numbers(100))).count(b"\n") == 101
    clock.ahead = 86400
    assert alice.limits()["quota_rows"].get("used") == "0"
    assert alice.run(query(numbers(100))).count(b"\n") == 101


def test_requests_at_the_same_moment_cannot_overspend(users):
    alice, _, _ = users(quota_rows=30, quota_seconds=10**9)

    def rows(_):
        with suppress(Fault):
            return alice.run(query(numbers(10))).count(b"\n") - 1

    with ThreadPoolExecutor(8) as pool:
        assert list(filter(None, pool.map(rows, range(8)))) == [10] * 3


def test_the_byte_quota_counts_rows_and_files(start_site, url, tmp_path):
    (tmp_path / "big").write_bytes(b"x" * 700_000)
    site = start_site(resources={"data": {"url": url}, "files": {"url": f"files:{tmp_path}"}}, quota_megabytes=1)
    assert len(User(site.factory).run(query("select hex(zeroblob(350000)) as v"))) == 700_003
    with pytest.raises(Fault, match=r"limits\.quota_megabytes"):
        User(site.factory_of("files")).run('<readFile name="r"><path>big</path><output name="rows"/></readFile>')
