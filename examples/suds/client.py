"""The main job with suds, which makes its stubs from the WSDL as it runs.

pip install suds-community; python examples/suds/client.py [SITE]
"""

import base64
import os
import sys
from itertools import count
from pathlib import Path

from suds import WebFault
from suds.client import Client
from suds.sax.text import Raw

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
token = os.environ.get("GDS_TOKEN")
headers = {"Authorization": f"Bearer {token}"} if token else {}


def stub(handle):
    return Client(f"{handle}?wsdl", headers=headers, cache=None).service


def listed(value):
    """Inside an xsd:any, suds gives a list only for an element that is repeated."""
    return value if isinstance(value, list) else [value]


def download(session, stream, path):
    """Blocks may end inside a character, and only `end` says that there are no more."""
    part = path.with_suffix(".part")
    with part.open("wb") as file:
        for number in count(1):
            reply = session.getBlock(stream, number)
            file.writelines(base64.b64decode(block.value) for block in getattr(reply, "block", []))
            if end := getattr(reply, "end", None):
                break
    if part.stat().st_size != end._bytes:
        sys.exit("The result is not whole.")
    part.replace(path)
    print(f"Saved {path}: {end._bytes} bytes in {end._blocks} blocks")


registry = stub(f"{site}/ogsa/services/ogsadai/DAIServiceGroupRegistry")
if not (entries := registry.findServiceData(Raw(SEARCH)).serviceDataValues):
    sys.exit("No resource that you may read has the table chromFrag. Is GDS_TOKEN set?")
factory = listed(entries.entry)[0].memberServiceLocator.handle
print("Factory:", factory)

session = stub(stub(factory).createService().locator.handle[0])
try:
    rows = session.perform(Raw(QUERY)).result[0].value
    print(base64.b64decode(rows).decode(), end="")

    session.perform(Raw(LARGE))
    download(session, "pairs", Path("pairs.csv"))

    try:
        session.perform(Raw(WRONG))
    except WebFault as error:
        fault = error.fault.detail.fault
        print(f"Fault {fault.faultcode.value}: {fault.extension.cause.message}")
finally:
    session.destroy()
print("Destroyed the session")
