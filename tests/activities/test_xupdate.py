"""Each instruction, without the process around it."""

import pytest

from gds.errors import BadExpression, BadInput
from gds.resources.sandbox.document import StoredDocument
from gds.resources.sandbox.xupdate import Modifications
from tests.trees import XUPDATE

MIXED = '<a k="1">x<b>1</b>y<b>2</b>z</a>'


def updated(document, instructions):
    text = f'<x:modifications version="1.0" xmlns:x="{XUPDATE}" xmlns:p="urn:p">{instructions}</x:modifications>'
    count, result = Modifications(text.encode(), {"given": "<'&"}).answer([], StoredDocument(document.encode()))
    return int(count), result.decode().partition("\n")[2].removesuffix("\n")


@pytest.mark.parametrize(
    ("document", "instructions", "count", "result"),
    [
        (MIXED, '<x:insert-before select="//b"><n/></x:insert-before>', 2, '<a k="1">x<n/><b>1</b>y<n/><b>2</b>z</a>'),
        (MIXED, '<x:insert-after select="//b">-</x:insert-after>', 2, '<a k="1">x<b>1</b>-y<b>2</b>-z</a>'),
        (MIXED, '<x:insert-before select="a/node()">-</x:insert-before>', 5, '<a k="1">-x-<b>1</b>-y-<b>2</b>-z</a>'),
        (MIXED, '<x:insert-after select="a/node()">-</x:insert-after>', 5, '<a k="1">x-<b>1</b>-y-<b>2</b>-z-</a>'),
        (MIXED, '<x:append select="/a" child="2"><n/></x:append>', 1, '<a k="1">x<b>1</b>y<n/><b>2</b>z</a>'),
        (MIXED, '<x:append select="/a" child="last()"><n/></x:append>', 1, '<a k="1">x<b>1</b>y<b>2</b>z<n/></a>'),
        (MIXED, '<x:remove select="//b"/>', 2, '<a k="1">xyz</a>'),
        (MIXED, '<x:remove select="a/text()[2] | //b[2] | //@k"/>', 3, "<a>x<b>1</b>z</a>"),
        (MIXED, '<x:update select="//@k | a/text()[1] | //b[1]"> </x:update>', 3, '<a k=" "> <b> </b>y<b>2</b>z</a>'),
        (MIXED, '<x:update select="//*"><x:value-of select="$given"/></x:update>', 3, '<a k="1">&lt;\'&amp;</a>'),
        (MIXED, '<x:update select="/a"><x:value-of select="/a/@k"/></x:update>', 1, '<a k="1">1</a>'),
        (MIXED, '<x:rename select="//b | //@k"> c </x:rename>', 3, '<a c="1">x<c>1</c>y<c>2</c>z</a>'),
        (
            MIXED,
            '<x:variable name="v" select="//b[1]"/><x:remove select="//b[. = $v]"/>'
            '<x:append select="/a"><x:value-of select="$v"/><x:value-of select="count($v/../b)"/></x:append>',
            2,
            '<a k="1">xy<b>2</b>z<b>1</b>2</a>',
        ),
        (
            MIXED,
            '<x:if test="a/@k = 1"><x:remove select="//b"/></x:if><x:if test="//b"><x:remove select="//@k"/></x:if>',
            2,
            '<a k="1">xyz</a>',
        ),
        (
            "<a/>",
            """<x:append select="/a">
                 <x:attribute name="xml:lang">en</x:attribute>
                 <x:element name="p:e"> <x:attribute name="n">1&#10;"</x:attribute> <x:text> &#13;</x:text> </x:element>
                 <x:comment> c </x:comment>
                 <x:processing-instruction name="go">on</x:processing-instruction>
                 <t type="p:t"><i>a</i> <i>b</i></t>
               </x:append>""",
            1,
            '<a xml:lang="en"><p:e xmlns:p="urn:p" n="1&#10;&quot;"> &#13;</p:e><!-- c --><?go on?>'
            '<t xmlns:p="urn:p" type="p:t"><i>a</i> <i>b</i></t></a>',
        ),
        (
            '<a xmlns="urn:p"/>',
            '<x:append select="/p:a"><n/><x:element name="m" namespace="urn:p"/><t is="p:x"/></x:append>',
            1,
            '<a xmlns="urn:p"><n xmlns=""/><m/><t xmlns:p="urn:p" xmlns="" is="p:x"/></a>',
        ),
        ('<a xmlns="urn:p"/>', '<x:rename select="/*">b</x:rename>', 1, '<b xmlns="urn:p"/>'),
        ("<a/>", '<x:rename select="/*">p:b</x:rename>', 1, '<p:b xmlns:p="urn:p"/>'),
        (
            "<!--1--><a/><?p 2?>",
            '<x:remove select="/comment()"/><x:insert-after select="/a"><x:comment>3</x:comment></x:insert-after>'
            '<x:update select="/processing-instruction()">4</x:update>',
            3,
            "<a/><!--3--><?p 4?>",
        ),
        (
            "<!--1--><!DOCTYPE a><a/>",
            '<x:insert-before select="/a"><x:comment>2</x:comment></x:insert-before>',
            1,
            "<!--1--><!DOCTYPE a>\n<!--2--><a/>",
        ),
    ],
)
def test_an_instruction_changes_only_what_it_says(document, instructions, count, result):
    assert updated(document, instructions) == (count, result)


@pytest.mark.parametrize(
    ("instructions", "message"),
    [
        ('<x:apend select="/a"/>', "Did you mean 'append'"),
        ('<append select="/a"/>', "no place"),
        ('<x:append selcet="/a"/>', "takes these attributes"),
        ('<x:remove select="//b">text</x:remove>', "no content"),
        ('<x:remove select="1"/>', "must select nodes"),
        ('<x:remove select="/a"/>', "root element"),
        ('<x:remove select="/"/>', "document node"),
        ('<x:insert-after select="/a"><second/></x:insert-after>', "after the update"),
        ('<x:insert-after select="//b"><x:attribute name="n"/></x:insert-after>', "cannot add an attribute"),
        ('<x:append select="//@k">1</x:append>', "attribute"),
        ('<x:append select="/a" child="9"><n/></x:append>', "no position"),
        ('<x:append select="/a"><x:element name="a b"/></x:append>', "not a name"),
        ('<x:append select="/a"><x:element name="q:b"/></x:append>', "not declared"),
        ('<x:append select="/a"><x:comment>--></x:comment></x:append>', "comment"),
        ('<x:append select="/a"><x:attribute name="n"/></x:append><x:rename select="//@n">k</x:rename>', "overwrite"),
        ('<x:variable name="v" select="//b"/><x:remove select="$v"/>', "holds a copy"),
    ],
)
def test_an_instruction_that_cannot_be_followed_fails(instructions, message):
    with pytest.raises(BadExpression, match=message):
        updated(MIXED, instructions)


def test_a_new_element_is_not_put_in_the_namespace_of_xupdate():
    append = '<append select="/a"><element name="n"/><element name="m" namespace="urn:m"/></append>'
    modifications = Modifications(f'<modifications xmlns="{XUPDATE}">{append}</modifications>'.encode(), {})
    _, result = modifications.answer([], StoredDocument(b"<a/>"))
    assert result.splitlines()[1] == b'<a><n/><m xmlns="urn:m"/></a>'


def test_a_document_with_invalid_ids_is_still_well_formed():
    document = '<a xml:id="1"><b xml:id="x">1</b><b xml:id="x">2</b></a>'
    assert updated(document, """<x:remove select="id('x')"/>""") == (1, '<a xml:id="1"><b xml:id="x">2</b></a>')
    for wrong in (document[:-1], document.replace("2<", "<q:c/><"), document.replace("2<", "&nbsp;<")):
        with pytest.raises(BadInput, match="not well-formed"):
            StoredDocument(wrong.encode())
