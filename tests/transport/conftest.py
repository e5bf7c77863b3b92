from contextlib import ExitStack

import pytest

from gds.transport.gridftp import channels
from tests.transport.place import Place


@pytest.fixture
def anonymous(anonymous_gridftp):
    return Place(anonymous_gridftp)


@pytest.fixture
def encrypted(gsi_gridftp):
    return Place(gsi_gridftp)


@pytest.fixture
def unencrypted(gsi_gridftp):
    return Place(gsi_gridftp, encrypt=False)


@pytest.fixture(params=["anonymous", "encrypted", "unencrypted"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def divert_data(monkeypatch):
    """Send the data connection to `listener(real_port)`. No relay can do that to an encrypted PASV reply."""
    original = channels.ControlChannel.makepasv

    def divert(listener):
        def makepasv(control):
            host, port = original(control)
            return host, stack.enter_context(listener(port))

        monkeypatch.setattr(channels.ControlChannel, "makepasv", makepasv)

    with ExitStack() as stack:
        yield divert
