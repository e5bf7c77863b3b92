"""The site behind a real proxy that strips a prefix."""

import subprocess

import pytest
import requests
import zeep
from lxml import etree

import gds
from gds.errors import SqlError
from tests import calls
from tests.servers.programs import eventually, free_port, listening, program

pytestmark = pytest.mark.slow

CONFIGURATION = """
    daemon off; master_process off; pid nginx.pid; events {{}}
    http {{
        access_log off; proxy_max_temp_file_size 0;
        client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
        server {{ listen 127.0.0.1:{outer}; location /grid/ {{ proxy_pass http://127.0.0.1:{inner}/; }} }}
    }}
"""


@pytest.fixture
def proxied(start_site, empty_postgres_url, tmp_path):
    outer, inner = free_port(), free_port()
    (tmp_path / "nginx.conf").write_text(CONFIGURATION.format(outer=outer, inner=inner))
    with subprocess.Popen([program("nginx", "nginx-light"), "-p", tmp_path, "-c", "nginx.conf", "-e", "log"]) as nginx:
        try:
            eventually(lambda: listening(outer))
            site = start_site(
                resources={"data": {"url": empty_postgres_url, "readers": ["anyone"]}},
                server={"port": inner, "public_url": f"http://127.0.0.1:{outer}/grid/"},
            )
            yield site, f"http://127.0.0.1:{inner}"
        finally:
            nginx.terminate()


def test_every_address_works_from_outside(proxied):
    site, inside = proxied
    direct = requests.get(site.factory.replace(site.url, inside) + "?wsdl").text
    assert direct == requests.get(f"{site.factory}?wsdl").text
    assert inside not in direct
    (listing,) = gds.find(site.url)
    assert listing.factory == f"{site.url}/ogsa/services/ogsadai/data"
    with requests.Session() as http:
        transport = zeep.Transport(session=http)
        (handle,) = zeep.Client(f"{listing.factory}?wsdl", transport=transport).service.createService().locator.handle
        assert handle.startswith(site.url)
        document = etree.fromstring(calls.document(calls.query("select 1 as n"), calls.stream()))
        link = zeep.Client(f"{handle}?wsdl", transport=transport).service.perform(document)[0].get("url")
    assert link.startswith(site.url)
    assert requests.get(link).text == "n\n1\n"
    found = calls.call(
        site.resolver, f"<o:findByHandle><o:handleSet><o:handle>{handle}</o:handle></o:handleSet></o:findByHandle>"
    )
    assert found.findtext(".//{*}handle") == handle


def test_a_late_failure_is_still_visible_through_it(proxied):
    site, _ = proxied
    sql = "select repeat('x', 200), 1 / (50000 - i) from generate_series(1, 60000) i"
    with gds.connect(site.factory) as session:
        with pytest.raises(SqlError, match="division by zero"):
            list(session.export(sql))
        link = calls.perform(session.handle, calls.query(sql), calls.stream())[0].get("url")
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            requests.get(link)
