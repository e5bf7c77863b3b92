"""When a propagation sends what, and on whose rights."""

from datetime import UTC, datetime

import pytest

from gds.errors import AddressRefused, NotPermitted, TimeLimitExceeded
from tests.distribution.producing import FROGS, ON_DEMAND, Producer, backlog, change, failure, run
from tests.servers.programs import eventually, free_port

HOUR = 3600


@pytest.fixture
def database(make_sqlite):
    return make_sqlite(FROGS)


@pytest.fixture
def out(tmp_path):
    return tmp_path


@pytest.fixture
def down():
    return f"http://127.0.0.1:{free_port()}/"


@pytest.fixture
def site(start_site, database, out, down, clock):
    remotes = {
        name: {"url": url, "write": True, "users": ["ann", "bo", "cy"]}
        for name, url in {"out": f"{out.as_uri()}/", "down": down}.items()
    }
    resources = {"data": {"url": f"sqlite:///{database}", "readers": ["ann"]}}
    limits = {"retry_seconds": 0.01, "longest_retry_seconds": 0.05, "job_attempts": 2}
    return start_site(resources=resources, remotes=remotes, clock=clock, **limits)


@pytest.fixture
def ann(site):
    return Producer(site, site.token_for("ann"))


def propagate(producer, subscription, recipient, **terms):
    address = recipient if isinstance(recipient, str) else f"{recipient.as_uri()}/"
    return producer.create("Propagation", subscription=subscription.id, recipient=address, format="csv", **terms)


def sent(folder):
    return [it.read_text().split()[1:] for it in sorted(folder.glob("0*.csv"))]


def at(time):
    return {"at": datetime.fromtimestamp(time, UTC)}


def test_a_recipient_that_is_down_holds_up_no_other_and_then_gets_all_in_order(ann, database, out, down):
    (other := out / "other").mkdir()
    subscription = ann.changes()
    prompt, late = propagate(ann, subscription, out), propagate(ann, subscription, down)
    run(subscription)
    change(database, "delete from frogs where id = 1")
    run(subscription)
    eventually(lambda: backlog(prompt).get("deliveries") == "0" and late.state().failures > 3)
    assert (sent(out), backlog(subscription).get("deliveries")) == (
        [["insert,1,ann", "insert,2,bo"], ["delete,1,"]],
        "2",
    )
    late.alter(recipient=f"{other.as_uri()}/")
    assert (late.wait().rows_moved, sent(other), backlog(subscription).get("deliveries")) == (3, sent(out), "0")


def test_a_completed_subscription_serves_a_later_propagation_which_then_holds_nothing(ann, database, out, clock):
    subscription = ann.create("Subscription", table="frogs", schedule=at(clock() + 3 * HOUR))
    propagation = propagate(ann, subscription, out, schedule=at(clock() + 9 * HOUR))
    clock.ahead = 4 * HOUR
    assert (subscription.wait().status, sent(out)) == ("COMPLETED", [])
    change(database, "delete from frogs")
    clock.ahead = 10 * HOUR
    assert (propagation.wait().status, sent(out)) == ("COMPLETED", [["1,ann", "2,bo"]])
    consumption = ann.consumption(subscription)
    run(subscription)
    assert (ann.drain(consumption), backlog(subscription).get("deliveries")) == ([[]], "0")


def test_a_propagation_that_runs_once_waits_for_a_subscription_that_is_late(ann, out, clock):
    subscription = ann.create("Subscription", table="frogs")
    propagation = propagate(ann, subscription, out, schedule=at(clock() + HOUR))
    clock.ahead = 2 * HOUR
    eventually(lambda: propagation.state().failures)
    run(subscription)
    eventually(lambda: propagation.state().status == "COMPLETED")
    assert sent(out) == [["1,ann", "2,bo"]]


def test_past_its_retention_it_fails_frees_the_queue_and_resumes_with_all_the_rows(ann, database, out, clock):
    subscription = ann.changes()
    propagation = propagate(ann, subscription, out, retention_seconds=HOUR, schedule=ON_DEMAND)
    run(subscription)
    run(propagation)
    for number in (3, 4):
        change(database, f"insert into frogs values ({number}, 'x')")
        run(subscription)
    clock.ahead = 2 * HOUR
    error = failure(propagation)
    assert isinstance(error, TimeLimitExceeded)
    assert "has missed deliveries 2 to 3" in error.message
    eventually(lambda: backlog(subscription).get("deliveries") == "0")
    change(database, "delete from frogs where id < 4")
    run(subscription)
    assert backlog(subscription).get("deliveries") == "0"
    propagation.start()
    run(subscription)
    run(propagation)
    assert sent(out)[1:] == [["insert,4,x"]]
    assert max(out.glob("0*")).name.endswith(".whole.csv")


def test_a_cancelled_propagation_no_longer_holds_the_queue(ann, down):
    consumption = ann.consumption(subscription := ann.changes())
    propagation = propagate(ann, subscription, down)
    run(subscription)
    ann.drain(consumption)
    assert backlog(subscription).get("deliveries") == "1"
    propagation.cancel()
    assert backlog(subscription).get("deliveries") == "0"


def test_an_unlisted_recipient_is_refused(ann, out):
    with pytest.raises(AddressRefused):
        propagate(ann, ann.changes(), out.parent)


def test_listed_consumers_get_the_rows_for_as_long_as_the_subscriber_may(site, ann, out):
    bo, cy = (Producer(site, site.token_for(it)) for it in ("bo", "cy"))
    with pytest.raises(NotPermitted):
        bo.changes()
    subscription = ann.changes(consumer="bo")
    with pytest.raises(NotPermitted, match="does not list them"):
        cy.consumption(subscription)
    consumption, propagation = bo.consumption(subscription), propagate(bo, subscription, out, schedule=ON_DEMAND)
    run(subscription)
    assert len(bo.get(consumption).rows) == 2
    for refused in (lambda: cy.get(consumption), bo.same(subscription).stop, lambda: bo.publish(subscription)):
        with pytest.raises(NotPermitted):
            refused()
    ann.same(bo.consumption(subscription)).drop()
    assert "2,bo" in bo.http.get(stream := f"{consumption.id}/streams/1").text
    site.site.container.access.users.revoke("ann")
    assert "2,bo" not in bo.http.get(stream).text
    for reader in (propagation, consumption):
        assert "subscriber's rights have ended" in failure(reader).message
    # Nor is a new user of that name the subscriber.
    site.token_for("ann")
    with pytest.raises(NotPermitted, match="has been revoked since"):
        consumption.start()
    assert sent(out) == []


def test_another_recipient_starts_from_all_the_rows(ann, database, out):
    (other := out / "other").mkdir()
    propagation = propagate(ann, subscription := ann.changes(), out, schedule=ON_DEMAND)
    run(subscription)
    run(propagation)
    change(database, "insert into frogs values (3, 'cy')")
    run(subscription)
    propagation.alter(recipient=f"{other.as_uri()}/")
    run(subscription)
    run(propagation)
    assert sent(other) == [["insert,1,ann", "insert,2,bo", "insert,3,cy"]]
