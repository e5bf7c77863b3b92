"""Subscribing, and a subscription's life."""

import socket

import pytest
import requests
import zeep
from lxml import etree

import gds
from gds.soap import lifetime
from tests import calls
from tests.calls import OGSI, Fault
from tests.notification.sinks import add_entry, eventually, subscribe


@pytest.mark.parametrize("wsdl", ["served", "standard"])
def test_zeep_subscribes_and_the_messages_are_valid(site, sinks, wsdl, request):
    handle, path, replies = calls.create(site.factory), sinks.new(), []
    with requests.Session() as http:
        transport = zeep.Transport(session=http)

        def stub(address, port_type):
            if wsdl == "served":
                return zeep.Client(f"{address}?wsdl", transport=transport).service
            bindings = request.getfixturevalue("standards") / "ogsi/ogsi_bindings.wsdl"
            client = zeep.Client(str(bindings), transport=transport)
            return client.create_service(f"{{{OGSI}/bindings}}{port_type}SOAPBinding", address)

        def named(kind, *names):
            listed = "".join(f"<name>{name}</name>" for name in names)
            return {"_value_1": etree.fromstring(f'<{kind} xmlns="{OGSI}">{listed}</{kind}>')}

        source = stub(handle, "NotificationSource")
        http.hooks["response"].append(lambda response, **_: replies.append(response.content))
        expression = named("subscribeByServiceDataNames", "requestStatus")
        created = source.subscribe(expression, {"handle": [sinks.url + path]}, "infinity")
        subscription = stub(created.subscriptionInstanceLocator.handle[0], "NotificationSubscription")
        own = subscription.findServiceData(named("queryByServiceDataNames", "sinkLocator", "subscriptionExpression"))
        query = named("queryByServiceDataNames", "subscribeExtensibility", "notifiableServiceDataName")
        offered = source.findServiceData(query)
        sinks.await_last(path, "IDLE")
        subscription.destroy()
    assert own[0].findtext("{*}handle") == sinks.url + path
    assert (own[1][0][0].text, own[1][0].get(f"{{{OGSI}}}minInterval")) == ("dai:requestStatus", "PT0.02S")
    assert offered[0].get(f"{{{OGSI}}}inputElement") == "ogsi:subscribeByServiceDataNames"
    assert offered[1].text == "dai:requestStatus"
    if wsdl == "standard":
        schema = etree.XMLSchema(file=str(request.getfixturevalue("standards") / "ogsi/ogsi.xsd"))
        for value in (etree.fromstring(replies[0]).find("{*}Body")[0], *own, *offered):
            schema.assertValid(etree.fromstring(etree.tostring(value)))


@pytest.mark.parametrize(
    ("names", "options", "code", "words"),
    [
        (["requestStatos"], {}, "target-invalid", "Did you mean 'requestStatus'"),
        (["databaseSchema"], {}, "target-invalid", "no notifiable service data 'databaseSchema'"),
        ([], {}, "bad-expression", "needs a name"),
        *(
            (["lastFault"], {"intervals": f'o:minInterval="{it}"'}, "bad-expression", "minInterval")
            for it in ("5", "", "P", "-PT1S", "infinity", "P99999Y", f"PT{'9' * 50}S", "PT1e3S")
        ),
        (["lastFault"], {"intervals": 'minInterval="P1M" maxInterval="P1D"'}, "bad-expression", "no longer than"),
        (["lastFault"], {"intervals": 'maxInterval="PT0S"'}, "limit-exceeded", "limits.notification_seconds"),
        (["lastFault"], {"until": "2003-01-01T00:00:00Z"}, "bad-message", "later than now"),
        (["lastFault"], {"until": "soon"}, "bad-message", "not a time"),
        (["lastFault"], {"sink": "urn:nowhere"}, "bad-message", "no http or https address"),
    ],
)
def test_a_wrong_subscription_is_refused(session, sinks, names, options, code, words):
    with pytest.raises(Fault, match=words) as raised:
        subscribe(session.handle, options.pop("sink", f"{sinks.url}/unused"), *names, **options)
    assert raised.value.code == code


def test_a_sink_passes_the_guard_as_a_write(start_site, sinks):
    remotes = {"in": {"url": f"{sinks.url}/in", "write": True}, "out": {"url": f"{sinks.url}/in/out"}}
    site = start_site(remotes=remotes)
    for path in ("/in", "/in/", "/in/deeper?key=1"):
        sinks.subscribe(site.registry, "entry", path=path)
    refusals = {
        "/elsewhere/secret": f'url = "{sinks.url}/elsewhere/"\nwrite = true',
        "/in/out/x": "read-only",
        "/in/out": "read-only",
        "/in//out/x": "could lead outside",
        "/in/../x": "could lead outside",
    }
    for path, words in refusals.items():
        with pytest.raises(Fault, match=words) as raised:
            subscribe(site.registry, sinks.url + path, "entry")
        assert raised.value.code == "address-refused"
        assert not sinks.tried[path]


def test_a_subscription_is_silent_once_destroyed_or_expired(start_site, sinks, clock):
    site = start_site(remotes=sinks.remote(), clock=clock)
    handle, options = calls.create(site.factory), {"until": lifetime.format_time(clock() + 100)}
    (destroyed, first), (expired, second), (renewed, third) = (
        sinks.subscribe(handle, "requestStatus", **options) for _ in range(3)
    )
    calls.call(first, "<o:destroy/>")
    forever = "<o:terminationTime>infinity</o:terminationTime>"
    calls.call(third, f"<o:requestTerminationAfter>{forever}</o:requestTerminationAfter>")
    clock.ahead = 200
    with pytest.raises(Fault, match="The subscription expired"):
        calls.service_data(second, "sinkLocator")
    calls.perform(handle, calls.query("select 1"))
    sinks.await_last(renewed, "COMPLETED")
    assert sinks.texts(destroyed) == sinks.texts(expired) == ["IDLE"]


def test_subscriptions_survive_a_restart_and_tell_of_a_request_that_it_cut_off(start_site, sinks, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        options = {"remotes": sinks.remote(), "folder": tmp_path, "server": {"port": free.getsockname()[1]}}
    site = start_site(**options)
    handle = calls.create(site.factory)
    (status, subscription), (entries, _) = (
        sinks.subscribe(handle, "requestStatus"),
        sinks.subscribe(site.registry, "entry"),
    )
    calls.perform(handle, calls.query(calls.SILENT), calls.stream())
    site.stop()
    site = start_site(**options)
    sinks.await_last(status, "ERROR")
    assert calls.service_data(subscription, "sinkLocator")[0][0].text == sinks.url + status
    add_entry(site.registry, "urn:new")
    eventually(lambda: "urn:new" in sinks.members(entries)[-1])
    assert all(site.factory in members for members in sinks.members(entries))


def test_sessions_do_not_count_as_kept_results(start_site):
    site = start_site(kept_results=1)
    calls.create(site.factory)
    assert gds.detach(site.factory, "select 1").wait() == 1
