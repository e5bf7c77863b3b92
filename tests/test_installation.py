"""The package works as it is installed, away from the checkout. .ci/run repeats this for each way of installing it."""

import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests

from tests.manual import ROOT
from tests.servers.process import gds_serve

CONSOLE = ROOT / "registry/gds_registry/console"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with gds_serve("--port", 0, cwd=tmp_path_factory.mktemp("elsewhere")) as server:
        yield server


def get(address):
    reply = requests.get(address, timeout=60)
    assert reply.status_code == 200, address
    return reply


def test_the_demo_walks_through_the_main_job(tmp_path):
    done = subprocess.run([Path(sys.executable).with_name("gds"), "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(r"(?m)^(\d)\. ", done.stdout) == list("1234567")
    for line in "246  609  0.318  GCGTGGACCTCG", "chr10 has 41592336 bases", "The session was destroyed":
        assert line in done.stdout


def test_every_wsdl_and_schema_is_served(served):
    assert f'location="{served.factory}"' in get(f"{served.factory}?wsdl").text
    for file in (ROOT / "wsdl").iterdir():
        assert "http://www.w3.org/2001/XMLSchema" in get(urljoin(served.site, f"ogsa/schemas/{file.name}")).text


def test_the_console_has_its_pages_and_files(served, tmp_path):
    home = get(served.site).text
    assert "no real frog" in home
    links = set(re.findall(r'(?:href|src)="(/[^"]*)"', home))
    pages = {link: get(urljoin(served.site, link)) for link in links}
    assert any("chromFrag" in reply.text for link, reply in pages.items() if "frogGenome" in link)
    static = {Path(link).name: reply.content for link, reply in pages.items() if "/static/" in link}
    assert static == {file.name: file.read_bytes() for file in (CONSOLE / "static").iterdir()}

    where = "import gds_registry; print(*gds_registry.__path__, end='')"
    installed = Path(subprocess.check_output([sys.executable, "-c", where], cwd=tmp_path, text=True))
    for template in (CONSOLE / "templates").iterdir():
        assert (installed / "console/templates" / template.name).read_bytes() == template.read_bytes()
