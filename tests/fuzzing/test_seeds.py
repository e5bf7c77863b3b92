"""The fuzzer's seeds, and the inputs on which it once found a fault."""

import pytest

from gds import markup
from gds.errors import BadExpression, BadMessage
from tests.fuzzing.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_takes_its_seeds(name):
    for seed in TARGETS[name].seeds:
        TARGETS[name].run(seed)


@pytest.mark.parametrize(
    "instruction",
    [
        '<rename select="//@*" namespace="u{a}b">m:z</rename>',
        '<rename select="//@*" namespace="u`n:m">m:z</rename>',
        '<append select="/a"><element name="m:z" namespace="http://www.w3.org/2000/xmlns/"/></append>',
        '<append select="/a"><b xmlns="u{a}b"/><c xmlns="relative"/></append>',
    ],
)
def test_xupdate_refuses_a_namespace_that_no_parser_would_read(instruction):
    with pytest.raises(BadExpression, match=r"namespace|URI"):
        TARGETS["xupdate"].parse(
            f'<modifications xmlns="http://www.xmldb.org/xupdate">{instruction}</modifications>'.encode()
        )


def test_a_warning_does_not_hide_an_error_before_it():
    with pytest.raises(BadMessage, match="prefix p"):
        markup.parse(b'<a><p:b/><c xmlns="relative"/></a>')
