"""The main job with zeep, which makes its stubs from the WSDL as it runs.

pip install zeep; python examples/zeep/client.py [SITE]
"""

import base64
import os
import sys
from itertools import count
from pathlib import Path

import zeep
from lxml import etree

SEARCH = "<queryRegistry xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds'><table>chromFrag</table></queryRegistry>"
# The rows come in base64, because several SOAP libraries trim text or drop parts of it.
QUERY = """
<gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
  <sqlQueryStatement name='short'>
    <sqlParameter position='1'>2000</sqlParameter>
    <expression>select id, motif, round(len * 0.00034, 2) as µm from chromFrag where len &lt; ? order by id</expression>
    <csvStream name='rows' encoding='base64'/>
  </sqlQueryStatement>
</gridDataServicePerform>"""
LARGE = """
<gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
  <sqlQueryStatement name='large'>
    <expression>select * from chromFrag a join chromFrag b using (chromosome) where chromosome = 1</expression>
    <csvStream name='rows'/>
  </sqlQueryStatement>
  <outputStream name='pairs'><fromLocal from='rows'/></outputStream>
</gridDataServicePerform>"""
WRONG = """
<gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
  <sqlQueryStatement name='wrong'>
    <expression>select * from toads</expression>
    <csvStream name='rows'/>
  </sqlQueryStatement>
</gridDataServicePerform>"""

site = sys.argv[1].rstrip("/") if sys.argv[1:] else "http://127.0.0.1:8080"
transport = zeep.Transport()
if token := os.environ.get("GDS_TOKEN"):
    transport.session.headers["Authorization"] = f"Bearer {token}"


def stub(handle):
    return zeep.Client(f"{handle}?wsdl", transport=transport)


def download(session, stream, path):
    """Blocks may end inside a character, and only `end` says that there are no more."""
    part = path.with_suffix(".part")
    with part.open("wb") as file:
        for number in count(1):
            reply = session.getBlock(stream, number)
            file.writelines(block._value_1 for block in reply.block)
            if reply.end is not None:
                break
    if part.stat().st_size != reply.end.bytes:
        sys.exit("The result is not whole.")
    part.replace(path)
    print(f"Saved {path}: {reply.end.bytes} bytes in {reply.end.blocks} blocks")


def typed(client, error):
    """zeep leaves a fault's detail as XML."""
    (fault,) = error.detail
    return client.get_element(fault.tag).parse(fault, client.wsdl.types)


registry = stub(f"{site}/ogsa/services/ogsadai/DAIServiceGroupRegistry").service
entries = registry.findServiceData({"_value_1": etree.fromstring(SEARCH)})
if not (factory := entries.findtext("{*}entry/{*}memberServiceLocator/{*}handle")):
    sys.exit("No resource that you may read has the table chromFrag. Is GDS_TOKEN set?")
print("Factory:", factory)

client = stub(stub(factory).service.createService().locator.handle[0])
session = client.service
try:
    rows = session.perform(etree.fromstring(QUERY)).findtext("{*}result[@name='rows']")
    print(base64.b64decode(rows).decode(), end="")

    session.perform(etree.fromstring(LARGE))
    download(session, "pairs", Path("pairs.csv"))

    try:
        session.perform(etree.fromstring(WRONG))
    except zeep.exceptions.Fault as error:
        fault = typed(client, error)
        print(f"Fault {fault.faultcode._value_1}: {fault.extension._value_1.findtext('{*}message')}")
finally:
    session.destroy()
print("Destroyed the session")
