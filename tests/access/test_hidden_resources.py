"""Whoever may not read a resource cannot tell it from one that does not exist."""

import re

import pytest
import requests
import zeep

from gds.services.distribution.service import DistributionService
from tests import calls
from tests.calls import Fault
from tests.wsdair import dair

NAMES = ("private", "folder", "joined", "invented")


@pytest.fixture(scope="module")
def site(start_module_site, make_sqlite, tmp_path_factory):
    url = f"sqlite:///{make_sqlite('create table t (n integer)')}"
    resources = {
        "public": {"url": url, "write_url": url, "writers": ["anyone"]},
        "private": {"url": url, "readers": ["alice"]},
        "folder": {"url": f"files:{tmp_path_factory.mktemp('folder')}", "readers": ["alice"]},
        "joined": {"federates": {}, "readers": ["alice"]},
    }
    return start_module_site(resources=resources, server={"owners": ["olive"]})


@pytest.fixture(scope="module", params=[None, "bob"])
def token(request, site):
    return request.param and site.token_for(request.param)


def one_answer(ask):
    """The status and text that `ask` gets for every name."""
    answers = set()
    for name in NAMES:
        reply = ask(name)
        text = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z|[0-9a-f]{32}", "", reply.text.replace(name, "NAME"))
        answers.add((reply.status_code, text, frozenset(reply.headers)))
    assert len(answers) == 1, answers
    return answers.pop()[:2]


def post(url, body, token):
    return requests.post(url, calls.envelope(body), headers=calls.HEADERS | calls.bearer(token))


@pytest.mark.parametrize("kind", ["ogsadai", "gdd"])
def test_every_operation_gets_the_same_refusal(site, token, kind):
    for operation in (*DistributionService.operations(), "createService", "perform", "misspelt"):

        def ask(name, operation=operation):
            url = f"{site.url}/ogsa/services/{kind}/{name}"
            job = f"<g:id>{url}/{'0' * 32}</g:id><g:subscription>{url}/{'0' * 32}</g:subscription>"
            return post(url, f"<g:{operation}>{job}</g:{operation}>", token)

        assert "may not read 'NAME'" in one_answer(ask)[1], operation


@pytest.mark.parametrize("kind", ["ogsadai", "gdd"])
@pytest.mark.parametrize("front", ["", "/console"])
def test_every_address_gets_the_same_answer(site, token, kind, front):
    for method in ("GET", "PUT", "POST"):
        for rest in ("", "/", "?wsdl", "/streams/s", f"/{'0' * 32}", f"/{'0' * 32}?wsdl", f"/{'0' * 32}/streams/s"):
            url = f"{site.url}{front}/ogsa/services/{kind}/{{}}{rest}"
            headers = {"Origin": site.url, "Connection": "close"} | calls.bearer(token)
            one_answer(lambda name: requests.request(method, url.format(name), data=b"<", headers=headers))  # noqa: B023


def test_a_wrong_token_gets_the_same_answer(site):
    assert one_answer(lambda name: post(site.factory_of(name), "<o:createService/>", "wrong"))[0] == 401


def test_the_resolver_and_ws_dair_give_the_same_refusal(site, token):
    def resolve(name):
        handles = f"<o:handleSet><o:handle>{site.factory_of(name)}</o:handle></o:handleSet>"
        return post(site.resolver, f"<o:findByHandle>{handles}</o:findByHandle>", token)

    def execute(name):
        message = dair.message("SQLExecute", "select 1").replace(dair.DATA.encode(), f"urn:gds:{name}".encode())
        return requests.post(site.url + dair.PATH, message, headers=calls.HEADERS | calls.bearer(token))

    for ask in (resolve, execute):
        assert "may not read 'NAME'" in one_answer(ask)[1]


def test_a_request_on_another_resource_cannot_tell_them_apart(site, token):
    def pull(name):
        source = f'<fromGDT streamId="s">{site.factory_of(name)}</fromGDT>'
        document = calls.document(f'<deliverFromGDT name="d">{source}<toLocal name="out"/></deliverFromGDT>')
        return post(calls.create(site.factory, token=token), f"<g:perform>{document}</g:perform>", token)

    def replicate(name):
        ends = f"<g:source>{site.factory_of(name)}</g:source><g:target>{site.factory}</g:target>"
        ends += "<g:table><g:name>t</g:name></g:table>"
        url = f"{site.url}/ogsa/services/gmr/ReplicationService"
        return post(url, f"<g:createReplicationJob>{ends}</g:createReplicationJob>", token)

    for ask in (pull, replicate):
        assert "may not read 'NAME'" in one_answer(ask)[1]


def test_a_stub_is_generated_without_a_token_and_called_with_one(site):
    with requests.Session() as http:
        stub = zeep.Client(f"{site.factory_of('private')}?wsdl", transport=zeep.Transport(session=http)).service
        http.headers.update(calls.bearer(token := site.token_for("alice")))
        assert stub.createService().locator
    for knowing in (token, site.token_for("olive")):
        with pytest.raises(Fault, match="There is no service"):
            calls.create(site.factory_of("invented"), token=knowing)
