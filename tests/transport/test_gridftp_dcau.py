"""A GridFTP server without secure data channels, such as dCache."""

import pytest

from gds.transport.gridftp.channels import ControlChannel
from tests.transfer.test_routes import CONTENT, send
from tests.transport.place import Place, fails

pytestmark = pytest.mark.slow


@pytest.fixture(params=["202 Data channel authentication is not supported", "504 DCAU A is not implemented"])
def no_dcau(request, monkeypatch):
    """Globus has its data channel's security turned off, and its reply changed. GSI lets no relay do that."""
    putline, getline = ControlChannel.putline, ControlChannel.getline

    def put(control, line):
        control.has_asked = line == "DCAU A"
        putline(control, "DCAU N" if control.has_asked else line)

    def get(control):
        line = getline(control)
        return request.param if getattr(control, "has_asked", False) else line

    monkeypatch.setattr(ControlChannel, "putline", put)
    monkeypatch.setattr(ControlChannel, "getline", get)


def test_it_works_without_encryption(gsi_gridftp, no_dcau):
    (place := Place(gsi_gridftp, encrypt=False)).upload()
    assert (place.files(), place.read()) == ({"file": b"data"}, b"data")


def test_it_is_refused_with_encryption(gsi_gridftp, no_dcau):
    with fails("has no secure data channel") as caught:
        (place := Place(gsi_gridftp)).upload()
    assert ("encrypt = false" in caught.value.hint, place.files()) == (True, {})


@pytest.mark.parametrize("no_dcau", ["202 Not supported"], indirect=True)
def test_two_such_servers_exchange_files_directly_without_encryption(start_site, new_store, no_dcau):
    source, target = new_store("gsiftp"), new_store("gsiftp")
    for name, content in CONTENT.items():
        source.put(name[:2], content)
    plain = {"encrypt": False}
    assert send(start_site, source.remote | plain, target.remote | plain)["route"] == "direct"
    assert target.files() == CONTENT
