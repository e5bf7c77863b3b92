"""The guard's verdicts. It connects to nothing, and neither do these tests."""

import pytest

from gds.core.settings import Remote
from gds.errors import AddressRefused, BadSetting
from gds.transport.guard import Remotes

REMOTES = Remotes(
    {
        "web": Remote(url="http://LocalHost/pub"),
        "store": Remote(url="ftp://localhost:2811/in/", write=True),
        "kept": Remote(url="ftp://localhost:2811/in/kept/"),
    }
)


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("http://localhost/pub", "http://localhost:80/pub"),
        ("HTTP://LOCALHOST:80/pub/a b.xsl?x=1#part", "http://localhost:80/pub/a%20b.xsl?x=1"),
        ("http://localhost/%70ub/..a/100%25", "http://localhost:80/pub/..a/100%25"),
    ],
)
def test_an_address_under_a_remote_is_allowed(url, address):
    assert str(REMOTES.locate(url)) == address


@pytest.mark.parametrize(
    "url",
    [
        "http://localhost/",
        "http://localhost/public",
        "http://localhost:81/pub/a",
        "https://localhost/pub/a",
        "http://127.0.0.1/pub/a",
        "http://localhost.example/pub/a",
        "http://localhost@other.example/pub/a",
        "http://user:password@localhost/pub/a",
        "http://localhost/pub/../a",
        "http://localhost/pub/%2e%2E/a",
        "http://localhost/pub/..%2Fa",
        "http://localhost/pub/%252e%252e/a",
        "http://localhost/pub/..;/a",
        "http://localhost/pub/..\\a",
        "http://localhost/pub/a%0d%0aX",
        "http://localhost/pub/%c0%ae",
        "http://localhost:port/pub/a",
        "http://[/pub",
        "file:///pub/a",
        "/pub/a",
        "",
    ],
)
def test_any_other_address_is_refused(url):
    with pytest.raises(AddressRefused) as raised:
        REMOTES.locate(url)
    assert "password@" not in str(raised.value)


@pytest.mark.parametrize(("port", "file"), [(2811, "/in/a/b.xml"), (2811, "a/b.xml"), (None, "a/b.xml")])
def test_a_file_is_absolute_or_starts_at_the_remotes_folder(port, file):
    assert str(REMOTES.locate_file(("ftp",), "localhost", port, file)) == "ftp://localhost:2811/in/a/b.xml"


@pytest.mark.parametrize(
    ("port", "file", "cause"),
    [
        (2812, "a", "not under"),
        (2811, "/inbox/a", "not under"),
        (2811, "../a", "outside"),
        (2811, "a\r\nDELE b", "outside"),
        (2811, "kept/a", "read-only"),
        (2811, "/in//kept/a", "outside"),
        (2811, "a/", "folder"),
        (2811, "", "folder"),
        (2811, "/in", "folder"),
    ],
)
def test_a_file_elsewhere_is_refused(port, file, cause):
    with pytest.raises(AddressRefused, match=cause):
        REMOTES.locate_file(("ftp",), "localhost", port, file)


@pytest.mark.parametrize(("url", "cause"), [("gridftp://localhost/", "'gsiftp'"), ("gsiftp://localhost/", "proxy")])
def test_a_remote_that_cannot_work_is_named(url, cause):
    with pytest.raises(BadSetting, match=f"(?s)remotes.store.*{cause}"):
        Remotes({"store": Remote(url=url)})


def test_a_doubled_slash_does_not_read_from_a_nested_remote_of_other_users():
    remotes = REMOTES.for_user("bob", "store".__eq__)
    with pytest.raises(AddressRefused):
        remotes.locate("ftp://localhost:2811/in//kept/a")
    with pytest.raises(AddressRefused):
        remotes.locate_file(("ftp",), "localhost", 2811, "/in//kept/a", write=False)
    assert remotes.locate("ftp://localhost:2811/in//other/a").path == "/in//other/a"
