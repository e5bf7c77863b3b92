import pytest

from gds import markup
from gds.errors import LimitExceeded


def test_the_shortest_message_that_nests_too_deep_is_refused():
    message = b"<a>" * 20 + b"<a/>" + b"</a>" * 20
    assert markup.parse(message, depth=21).tag == "a"
    with pytest.raises(LimitExceeded):
        markup.parse(message, depth=20)


def test_content_from_another_tree_is_copied_with_its_namespaces():
    source = markup.parse(b'<a xmlns:f="urn:frog"><f:b f:c="1"><f:d/></f:b></a>')
    (copy,) = markup.parse(markup.serialise(markup.element("holder", source[0])))
    assert (copy.tag, copy.items(), copy[0].tag) == ("{urn:frog}b", [("{urn:frog}c", "1")], "{urn:frog}d")
    assert len(source) == 1
