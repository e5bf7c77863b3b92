"""A refusal has one record, of the call that the user made, whatever the site has called for it."""

import pytest

import gds
from gds.errors import NotPermitted
from tests import calls
from tests.audit import records
from tests.servers.programs import free_port


@pytest.fixture(scope="module")
def site(start_module_site, make_sqlite):
    url, port = f"sqlite:///{make_sqlite('create table t (n int primary key)')}", free_port()
    resources = {
        name: {"url": url, "write_url": url, "writers": [user]} for name, user in (("his", "bob"), ("hers", "alice"))
    }
    sources = {name: f"http://127.0.0.1:{port}/ogsa/services/ogsadai/{name}" for name in resources}
    resources["all"] = {"federates": sources, "readers": ["alice", "bob"]}
    site = start_module_site(resources=resources, server={"port": port})
    site.alice, site.bob = map(site.token_for, ["alice", "bob"])
    return site


@pytest.fixture
def denials(site):
    """The operation and the resource of each denial since the test began."""
    earlier = {record["id"] for record in records.of(site)}
    return lambda: [
        (record["operation"], record["resource"])
        for record in records.of(site)
        if record["id"] not in earlier and record["outcome"] == "denied"
    ]


def test_a_source_that_a_federation_leaves_out_of_its_schema_is_no_denial(site, denials):
    names = "<o:queryByServiceDataNames><o:name>databaseSchema</o:name></o:queryByServiceDataNames>"
    query = f"<o:findServiceData><o:queryExpression>{names}</o:queryExpression></o:findServiceData>"
    assert len(calls.call(site.factory_of("all"), query, site.bob).findall(".//{*}table")) == 1
    assert denials() == []


def test_a_federated_query_of_a_closed_source_is_denied_once(site, denials):
    with gds.connect(site.factory_of("all"), token=site.bob) as session, pytest.raises(NotPermitted):
        list(session.query("select * from hers.t"))
    assert [resource for _, resource in records.once(denials)] == ["all"]


def test_a_propagation_to_a_closed_resource_is_denied_as_itself(site, denials):
    subscription = gds.Distribution(site.factory_of("his"), token=site.bob).subscribe(
        table="t", schedule=gds.Schedule()
    )
    with pytest.raises(NotPermitted):
        subscription.propagate(site.factory_of("hers"), table="t")
    assert denials() == [("createPropagation", None)]


@pytest.mark.parametrize("ends", [("his", "hers"), ("hers", "his")])
def test_a_replication_with_a_closed_resource_is_denied_as_itself(site, denials, ends):
    with pytest.raises(NotPermitted):
        gds.Jobs(site.url, token=site.bob).replicate(*ends, [gds.TableCopy("t", "u")], schedule=gds.Schedule())
    assert denials() == [("createReplicationJob", None)]
