"""The forms of published requests."""

import gzip

import pytest

import gds
from tests.console.browsing import Visitor, document, page_of, statement

BOUND = '<sqlParameter position="1" from="a"/><sqlParameter position="2" from="b"/><expression>'
PARAMETERS = '<parameter name="a"><value name="v">x\ny</value></parameter><parameter name="b"/>'
WIDE = (
    "with recursive n(i) as (values (1) union all select i + 1 from n limit 250) select i, hex(zeroblob(9000)) from n"
)
REQUESTS = {
    "joined": PARAMETERS + statement("select hex(? || ?) n").replace("<expression>", BOUND),
    "wide": statement(WIDE, "jsonStream") + '<deliverToResponse name="r"><fromLocal from="rows"/></deliverToResponse>',
    "packed": statement(WIDE.replace("zeroblob(9000)", "randomblob(20000)"))
    + '<gzipCompression name="z"><input from="rows"/><compressedOutput name="packed"/></gzipCompression>',
    "add": PARAMETERS
    + f'<sqlUpdateStatement name="u">{BOUND}insert into t values (?), (?)</expression></sqlUpdateStatement>',
}


@pytest.fixture(scope="module")
def fixed(start_module_site, make_sqlite, tmp_path_factory):
    file = tmp_path_factory.mktemp("requests") / "requests.xml"
    file.write_text(document(*(f'<request name="{name}" run="false">{it}</request>' for name, it in REQUESTS.items())))
    urls = dict.fromkeys(("url", "write_url"), f"sqlite:///{make_sqlite('create table t (v text)')}")
    return start_module_site(
        resources={"data": urls | {"requests": [str(file)], "free_sql": False, "writers": ["anyone"]}}
    )


@pytest.fixture
def run(fixed):
    def run(name, **values):
        fields = {f"with-{key}": value for key, value in values.items()}
        return Visitor(fixed.url).post(page_of("data"), action="execute", request=name, **fields).settled()

    return run


def test_an_empty_field_leaves_a_parameter_to_its_default(fixed):
    page = Visitor(fixed.url).get(page_of("data"))
    # A browser drops the line breaks in a field's value.
    assert not page.root.xpath("//input[starts-with(@name, 'with-')]/@value")
    assert page.press("Run", **{"with-b": "z"}).settled().rows == [["780A797A"]]


def test_the_form_stays_with_its_values_after_a_mistake_and_above_the_rows(run):
    wrong = run("joined", a="A")
    assert (wrong.status, "'b'" in wrong.problem) == (400, True)
    right = wrong.press("Run", **{"with-b": "B"}).settled()
    assert (right.rows, right.root.xpath("//input[starts-with(@name, 'with-')]/@value")) == ([["4142"]], ["A", "B"])
    assert right.press("Run", **{"with-a": "C"}).settled().rows == [["4342"]]
    assert right.again().press("Run").settled().rows == [["4142"]]


def test_rows_have_the_pages_downloads_and_address_of_a_query(run):
    page = run("wide")
    assert page.follow("Next").rows[0][0] == "101"
    saved = page.visitor.http.get(page.url, params={"download": "csv"}).content
    assert (len(saved) > 4 << 20, saved.count(b"\n")) == (True, 251)
    assert page.visitor.http.get(page.root.xpath("//input[@id='address']/@value")[0]).content == saved


def test_kept_rows_give_no_free_sql(run):
    with (
        gds.connect(run("joined", b="z").url.replace("/console", "")) as session,
        pytest.raises(gds.errors.NotPermitted),
    ):
        session.query("select * from result")


def test_a_large_result_that_is_not_rows_can_be_downloaded(run):
    page = run("packed")
    saved = page.visitor.http.post(
        page.url, {"action": "download", "request": "packed"}, headers={"Origin": page.visitor.origin}
    )
    assert "Run it again and download it" in page.text
    assert gzip.decompress(saved.content).count(b"\n") == 251


def test_a_request_that_writes_says_so_and_is_not_run_for_a_download(run):
    page = run("add", a="1", b="2")
    assert "2 rows changed" in page.text
    assert page.visitor.post(page.url, action="download", request="add", **{"with-b": "2"}).status == 400
