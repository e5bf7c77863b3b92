"""Each of the five tools makes, from every WSDL that we serve, a stub with all of its operations."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import suds.client
import zeep
from lxml import etree

from gds.soap import addresses
from tests.wsdl import contract, toolkits

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

NODE = """
import soap from "soap";
for (const url of process.argv.slice(1)) {
  const services = Object.values((await soap.createClientAsync(url)).describe());
  console.log(JSON.stringify(services.flatMap(Object.values).flatMap(Object.keys)));
}
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def in_zeep(urls, _):
    for url in urls:
        with zeep.Client(url) as client:
            yield [name for name, _ in client.service]


def in_suds(urls, _):
    for url in urls:
        yield suds.client.Client(url, cache=None).wsdl.services[0].ports[0].methods


def in_axis(urls, folder):
    jars = re.search("JARS = (.*)", (toolkits.EXAMPLES / "axis/Makefile").read_text())[1].split()
    path = ":".join(f"/usr/share/java/{it}.jar" for it in jars)
    quick = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    run("java", *quick, "-cp", path, Path(__file__).with_name("Generate.java"), *urls, cwd=folder)
    for number in range(len(urls)):
        (stub,) = folder.glob(f"stubs{number}/*Stub.java")
        yield re.findall(r'oper\.setName\("(\w+)"\)', stub.read_text())


def in_gsoap(urls, folder):
    for url in urls:
        log = run("wsdl2h", "-d", "-Ow4", "-o", "stubs.h", url, cwd=folder).stderr
        log += run("soapcpp2", "-1", "-C", "-L", "-x", "-I/usr/share/gsoap/import", "stubs.h", cwd=folder).stderr
        assert "warning" not in log.lower(), log
        yield re.findall(r"soap_call___ns\d+__(\w+)\(", (folder / "soapStub.h").read_text())


def in_node(urls, _):
    printed = run("node", "--input-type=module", "-e", NODE, *urls, cwd=toolkits.EXAMPLES / "node").stdout
    return map(json.loads, printed.splitlines())


@pytest.mark.parametrize("tool", toolkits.NAMES)
def test_a_tool_generates_every_operation_of_every_wsdl(site, tool, tmp_path):
    toolkits.require(tool)
    urls = [f"{site.url}{addresses.SCHEMAS}/{it}.wsdl" for it in contract.ports()]
    generate = {"zeep": in_zeep, "suds": in_suds, "axis": in_axis, "gsoap": in_gsoap, "node": in_node}[tool]
    for url, names in zip(urls, generate(urls, tmp_path), strict=True):
        operations = etree.fromstring(contract.fetched(url)).iterfind("{*}binding/{*}operation")
        assert set(names) == {it.get("name") for it in operations}, url
