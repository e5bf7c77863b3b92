"""A subscriber is told only what they may see, and only while they may."""

from types import SimpleNamespace

import pytest

from gds.server import configuration
from tests import calls
from tests.calls import Fault
from tests.notification.sinks import add_entry, eventually, subscribe


@pytest.fixture
def shared(start_site, sinks, sample, tmp_path):
    def table(frog_readers=("alice", "bob"), sink_users=("alice", "bob", "owner"), secret_readers=("alice",)):
        resources = {"frogs": sample | {"readers": frog_readers}, "secret": sample | {"readers": secret_readers}}
        return {"server": {"owners": ["owner"]}, "resources": resources, "remotes": sinks.remote(users=sink_users)}

    site = start_site(**table(), folder=tmp_path, subscriptions=3)
    access = site.site.container.access
    return SimpleNamespace(
        site=site,
        access=access,
        change=lambda **lists: access.reload(configuration.validate(table(**lists), tmp_path)),
        **{name: site.token_for(name) for name in ("alice", "bob", "carol", "owner")},
    )


def test_the_registry_says_nothing_at_all_of_entries_that_a_subscriber_may_not_read(shared, sinks):
    site = shared.site
    alice, bob = (sinks.subscribe(site.registry, "entry", token=it)[0] for it in (shared.alice, shared.bob))
    hidden = add_entry(site.registry, "urn:hidden", "alice", shared.owner)
    eventually(lambda: "urn:hidden" in sinks.members(alice)[-1])
    calls.call(hidden, "<o:destroy/>", shared.owner)
    eventually(lambda: sinks.members(alice)[-1] == [site.factory, site.factory_of("secret")])
    assert sinks.members(bob) == [[site.factory]]

    shared.change(secret_readers=["bob"])
    eventually(lambda: sinks.members(bob)[-1] == [site.factory, site.factory_of("secret")])
    eventually(lambda: sinks.members(alice)[-1] == [site.factory])


@pytest.mark.parametrize("lost", ["token", "resource", "remote"])
def test_withdrawn_rights_end_a_subscription(shared, sinks, lost):
    container, handle = shared.site.site.container, calls.create(shared.site.factory, token=shared.bob)
    path, subscription = sinks.subscribe(handle, "requestStatus", intervals='maxInterval="PT0.1S"', token=shared.bob)
    if lost == "token":
        shared.access.users.revoke("bob")
    else:
        shared.change(**{"frog_readers" if lost == "resource" else "sink_users": ["alice"]})
    sent = len(sinks.tried[path])
    eventually(lambda: not container.find(container.path_of(handle)).instances)
    # One may have been on its way.
    assert len(sinks.tried[path]) <= sent + 1
    with pytest.raises(Fault, match="rights were withdrawn"):
        calls.call(subscription, "<o:destroy/>", shared.alice)


def test_sessions_subscriptions_and_remotes_are_for_their_own_users(shared, sinks):
    site, sink = shared.site, f"{sinks.url}/unused"
    with pytest.raises(Fault, match="may not use this session"):
        subscribe(calls.create(site.factory, token=shared.alice), sink, "requestStatus", token=shared.bob)
    _, subscription = sinks.subscribe(site.registry, "entry", token=shared.alice)
    with pytest.raises(Fault, match="may not use this subscription"):
        calls.call(subscription, "<o:destroy/>", shared.bob)
    with pytest.raises(Fault, match=r'write = true\nusers = \["carol"\]'):
        subscribe(site.registry, sink, "entry", token=shared.carol)
    with pytest.raises(Fault, match="not under any of this site's remotes"):
        subscribe(site.registry, sink, "entry")
    assert not sinks.tried["/unused"]


def test_each_user_has_a_limit_over_all_sources(shared, sinks):
    registry, handle = shared.site.registry, calls.create(shared.site.factory, token=shared.bob)
    for source, name in [(registry, "entry"), (handle, "lastFault"), (handle, "lastFault")]:
        sinks.subscribe(source, name, token=shared.bob)
    with pytest.raises(Fault, match=r"'bob' already has 3 subscriptions \(limits.subscriptions\)"):
        sinks.subscribe(registry, "entry", token=shared.bob)
    sinks.subscribe(registry, "entry", token=shared.alice)
    calls.call(handle, "<o:destroy/>", shared.bob)
    sinks.subscribe(registry, "entry", token=shared.bob)


def test_callers_without_a_token_share_one_limit(start_site, sinks):
    site = start_site(remotes=sinks.remote(), subscriptions=1)
    sinks.subscribe(site.registry, "entry")
    with pytest.raises(Fault, match=r"limits\.subscriptions"):
        sinks.subscribe(site.registry, "entry")
