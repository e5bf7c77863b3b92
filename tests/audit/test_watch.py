import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

import gds
from tests import calls
from tests.audit import records


@pytest.fixture(scope="module")
def site(start_module_site, sample):
    site = start_module_site(resources={"frogs": sample | {"readers": ["bob"]}}, server={"owners": ["olga"]})
    site.olga, site.bob = site.token_for("olga"), site.token_for("bob")
    return site


def get(site, path, token=None, **headers):
    return requests.get(site.url + path, headers=calls.bearer(token) | headers, timeout=30)


def figures(site, token=None):
    families = text_string_to_metric_families(get(site, "/metrics", token).text)
    return {(it.name, *sorted(it.labels.values())): it.value for family in families for it in family.samples}


def test_health_needs_no_credentials_and_no_known_host(site):
    answer = get(site, "/health", Host="backend-3")
    assert (answer.status_code, answer.json()) == (200, {"status": "ok"})


def test_health_fails_while_the_server_drains(start_site):
    site = start_site()
    site.site.container.is_draining = True
    assert (get(site, "/health").status_code, get(site, "/health").json()) == (503, {"status": "draining"})


def test_health_fails_while_the_state_database_does_not_answer(site):
    with site.site.container.state.transaction():
        records.once(lambda: get(site, "/health").status_code == 503)
    records.once(lambda: get(site, "/health").status_code == 200)


def test_metrics_are_for_owners(site):
    assert [get(site, "/metrics", it).status_code for it in (None, "wrong", site.bob)] == [401, 401, 403]
    records.has(records.last(site), user="bob", outcome="denied", service="/metrics")
    assert get(site, "/metrics", site.olga, Host="backend-3").status_code == 200


def test_an_open_site_has_its_own_metrics_which_no_web_page_can_read(start_site):
    site = start_site()
    assert figures(site)["gds_sessions", "frogGenome"] == 0
    assert not [key for key in figures(site) if "frogs" in key]
    assert get(site, "/metrics", Host="rebound.example").status_code == 403
    assert get(site, "/metrics", Origin="http://page.example").status_code == 403


def test_metrics_count_requests_under_labels_that_no_caller_can_add_to(site):
    denied = figures(site, site.olga).get(("gds_requests_total", "", "denied"), 0)
    with gds.connect(site.factory, token=site.bob) as session:
        data = b"".join(session.export("select 1 union all select 2"))
        with pytest.raises(gds.errors.SqlError):
            session.query("select nothing")
        with pytest.raises(calls.Fault):
            calls.create(site.factory_of("invented"))
        calls.perform(session.handle, calls.query(calls.SILENT), calls.stream(), token=site.bob)
        now = records.once(lambda: (it := figures(site, site.olga))["gds_running_requests",] == 1 and it)
    assert now["gds_requests_total", "completed", "frogs"] == now["gds_requests_total", "failed", "frogs"] == 1
    assert (now["gds_rows_total", "frogs"], now["gds_bytes_total", "frogs", "out"]) == (2, len(data))
    assert (now["gds_request_seconds_count", "frogs"], now["gds_sessions", "frogs"]) == (2, 1)
    assert now["gds_requests_total", "", "denied"] == denied + 1
    assert now["process_open_fds",] > 0
    assert "invented" not in str(now)
    assert figures(site, site.olga)["gds_running_requests",] == 0
