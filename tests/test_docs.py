"""The reference pages agree with the code, and every example runs."""

import gzip
import json
import pkgutil
import re
import shutil
import sqlite3
import subprocess
import sys
import tomllib
import typing
from contextlib import closing
from typing import get_args

import pytest
from lxml import etree
from pydantic import SecretStr

import gds
from gds import errors
from gds.core import plugins, settings
from gds.server import configuration
from tests import calls
from tests.formats import readers
from tests.manual import ROOT, SITE, Reader, blocks, fenced, page, table
from tests.servers.postgresql import PASSWORD
from tests.servers.programs import program

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def listed(name, heading):
    return sorted(row[0].strip("`") for row in table(name, heading))


@pytest.mark.parametrize("name", settings.extended(settings.Settings).model_fields)
def test_every_setting_is_documented_with_its_default_and_help(name):
    kind = settings.extended(settings.Settings).model_fields[name].annotation
    section = (typing.get_args(kind) or [kind])[-1]

    def default(field):
        if field.is_required():
            return "required"
        return (
            "none" if field.default in (None, (), "", SecretStr("")) else f"`{json.dumps(field.default, default=str)}`"
        )

    expected = [[f"`{key}`", default(field), field.description] for key, field in section.model_fields.items()]
    assert sorted(table("docs/reference/settings.md", name.title())) == sorted(expected)


def test_every_setting_that_a_page_names_exists():
    named = {it for path in PAGES for it in re.findall(r"`(limits|server)\.(\w+)`", path.read_text())}
    sections = {"limits": settings.extended(settings.Limits), "server": settings.extended(settings.Server)}
    assert named and [key for section, key in named if key not in sections[section].model_fields] == []


def test_every_fault_is_documented():
    raised = [error for error in errors.family() if error not in (errors.GdsError, errors.CallerError)]
    expected = [[f"`{error.code}`", f"`{error.__name__}`", f"`{error.ogsi_fault}`"] for error in raised]
    assert sorted(row[:3] for row in table("docs/reference/faults.md", "Faults")) == sorted(expected)
    assert len({error.code for error in raised}) == len(raised)
    assert listed("docs/reference/faults.md", "Subcodes") == sorted(errors.Subcode)


def test_every_activity_and_format_is_documented():
    assert listed("docs/reference/activities.md", "Activities") == sorted(
        it.element for it in plugins.load_all("activities")
    )
    assert listed("docs/reference/formats.md", "Formats") == sorted(it.element for it in plugins.load_all("formats"))


def test_each_activitys_children_are_documented_in_their_order():
    rows = {name.strip("`"): grammar for name, _, grammar in table("docs/reference/activities.md", "Activities")}
    for activity in plugins.load_all("activities"):
        schema = etree.fromstring(f'<s xmlns:xsd="xsd">{activity.schema}</s>')
        children = schema.xpath("//xsd:element[not(ancestor::xsd:element)]/@name", namespaces={"xsd": "xsd"})
        assert re.findall(r"`(\w+)[^`]*`", rows[activity.element]) == children, activity.element


def test_every_command_is_documented():
    usage = subprocess.run([sys.executable, "-m", "gds", "--help"], capture_output=True, text=True, check=True).stdout
    commands = re.findall(r"(?m)^  (\w+) ", usage.partition("Commands:")[2])
    assert sorted(re.findall(r"(?m)^\| `gds (\w+)", page("docs/reference/commands.md"))) == sorted(commands)


def test_every_activity_has_a_sample():
    used = {
        etree.QName(node).localname
        for path in ROOT.glob("perform_docs/**/*.xml")
        for node in etree.parse(path).iter("*")
    }
    assert {it.element for it in plugins.load_all("activities")} - used == set()


def test_every_link_between_pages_leads_somewhere():
    for path in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
            target = path.parent / file if file else path
            assert target.exists(), (path.name, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], path.name


def test_the_table_of_contents_has_every_page_once():
    docs = ROOT / "docs"
    pages = {str(path.relative_to(docs)) for path in docs.glob("**/*.md")} - {"README.md"}
    assert sorted(re.findall(r"\]\((?!\.\./)(.*?)\)", page("docs/README.md"))) == sorted(pages)


def test_the_security_page_names_tests_that_exist():
    named = re.findall(r"`(tests/[^`]*)`", page("docs/running/security.md"))
    assert named and [it for it in named if not (ROOT / it).exists()] == []


def test_the_manuals_curl_commands_run(site, tmp_path):
    program("curl", "curl")
    assert "no real frog" in Reader(tmp_path, {SITE: site.url}).sh(*blocks("docs/reference/services.md", "sh"))


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs(site, example):
    printed = subprocess.run([sys.executable, example, site.url], capture_output=True, text=True, check=True)
    assert "Fragment 246 has 609 bases" in printed.stdout


def test_the_manuals_examples_run(site, session, tmp_path, monkeypatch):
    exec(blocks("docs/using/python.md", "python")[0].replace(SITE, site.url), names := {})
    assert len(names["rows"]) == names["arrow_table"].num_rows == names["csv"].count(b"\n") - 1 > 0

    (xpath,), (search,) = blocks("docs/reference/service-data.md", "xml"), blocks("docs/reference/services.md", "xml")
    assert [it.text for it in calls.find(session.handle, xpath)] == ["coverage"]
    assert len(calls.find(site.registry, search)) == 1

    shown = etree.fromstring(blocks("docs/using/perform.md", "xml")[0])
    real = calls.perform(session.handle, calls.query("select 1 as n"))
    assert [(it.tag, it.attrib, it.text) for it in shown] == [(it.tag, it.attrib, it.text) for it in real]

    monkeypatch.setenv("FROG_PASSWORD", "x")
    for name in ("proxy.pem", "certificates"):
        (tmp_path / name).touch()
    (tmp_path / "site.toml").write_text(blocks("docs/reference/settings.md", "toml")[0])
    assert configuration.load(str(tmp_path / "site.toml"), {}, tmp_path)[0].remotes["store"].write


@pytest.fixture
def terminal(start_site, sample, make_sqlite, tmp_path):
    """A terminal beside a site that has the resources which the guides name."""
    frogs = shutil.copy(sample["url"].removeprefix("sqlite:///"), tmp_path / "frogs.db")
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/calls.xml").write_text("<paper><title>Calls</title></paper>")
    (tmp_path / "perform_docs").symlink_to(ROOT / "perform_docs")
    urls = {"frogGenome": frogs, "copy": make_sqlite("create table other (n)")}
    resources = {name: dict.fromkeys(("url", "write_url"), f"sqlite:///{file}") for name, file in urls.items()}
    (tmp_path / "share").mkdir()
    resources["share"] = dict.fromkeys(("url", "write_url"), f"files:{tmp_path / 'share'}")
    site = start_site(resources=resources | {"papers": {"url": f"xml:{tmp_path / 'papers'}"}})
    return Reader(tmp_path, {SITE: site.url})


def follow_commands(terminal, name):
    return "".join(terminal.sh(script) for script in blocks(f"docs/{name}", "sh"))


def test_the_guide_to_queries_runs(terminal):
    assert "SQLite does not estimate" in terminal.follow("docs/using/queries.md")
    assert (terminal.folder / "fragments.parquet").read_bytes().endswith(b"PAR1")
    assert (terminal.folder / "chromosomes.csv").read_text().startswith("id,name,len\n1,chr1,")


def test_the_guide_to_writing_runs(terminal):
    first, second = follow_commands(terminal, "using/writing.md").split()
    assert first == second != "0"


def test_the_guide_to_loading_runs(terminal):
    assert follow_commands(terminal, "using/loading.md") == "2\n3\n"
    rows = terminal.sh("gds query $FACTORY 'select * from frogs order by id' --format csv")
    assert rows == "id,name\n2,Rana temporaria\n3,Bufo bufo\n"


def test_the_guides_to_perform_documents_run(terminal):
    for name in ("perform", "transforms", "streams"):
        follow_commands(terminal, f"using/{name}.md")
    assert gzip.decompress((terminal.folder / "chromosomes.csv.gz").read_bytes()).startswith(b"name,len\nchr1,")
    assert "<td>GCGTGGACCTCG</td>" in (terminal.folder / "short.html").read_text()
    assert "GCGTGGACCTCG" in (terminal.folder / "short.csv").read_text()
    assert "<title>Calls</title>" in follow_commands(terminal, "using/xml-and-files.md")


def test_the_guide_to_files_runs(terminal):
    assert "ponds/2024/may.csv" in follow_commands(terminal, "using/files.md")
    terminal.python(*blocks("docs/using/files.md", "python"))
    for language, text in fenced("docs/using/recipes.md", "Whole folders, from a shell or Python"):
        getattr(terminal, language)(text)
    copies = ("ponds-copy/2024/may.csv", "share/archive/2024/may.csv", "may.csv", "surveys/spring/2024/may.csv")
    assert (terminal.folder / "survey1.csv").exists()
    assert {(terminal.folder / copy).read_text() for copy in copies} == {"pond,frogs\nnorth,12\n"}


def test_the_guide_to_monitoring_runs(terminal):
    program("curl", "curl")
    assert json.loads(follow_commands(terminal, "running/monitoring.md")) == {"status": "ok"}


def test_the_guide_to_delivery_shows_a_sample():
    parser = etree.XMLParser(remove_blank_text=True)
    (shown,) = blocks("docs/using/delivery.md", "xml")
    sample = etree.parse(ROOT / "perform_docs/delivery/query_to_url.xml", parser).getroot()
    assert etree.tostring(etree.fromstring(shown, parser)) == etree.tostring(sample)


def test_the_guide_to_limits_shows_valid_settings(start_site):
    for shown in blocks("docs/running/limits.md", "toml"):
        start_site(**tomllib.loads(shown)["limits"])


def test_the_manuals_grants_make_a_login_that_can_be_published(start_site, postgres):
    grants = blocks("docs/running/databases.md", "sql")[0].replace("reader", "manual").replace("choose one", PASSWORD)
    database = postgres.create_database(
        f"create table chromFrag (n int); create table staff (id int, name text, pay int); {grants}"
    )
    with gds.connect(start_site(postgres.url(database, "manual")).factory) as session:
        assert [[column.name for column in it.columns] for it in session.schema()] == [["n"], ["id", "name"]]


@pytest.fixture(scope="module")
def fragments(sample):
    with closing(sqlite3.connect(sample["url"].removeprefix("sqlite:///"))) as direct:
        return direct.execute("select * from chromFrag").fetchall()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def frog_genome(request, sample, fragments):
    if request.param == "sqlite":
        return sample
    postgres = request.getfixturevalue("postgres")
    values = ", ".join(map(repr, fragments)).replace("None", "null")
    script = f"""create table chromFrag (id int, chromosome int, start int, len int, gc float8, motif text);
                 insert into chromFrag values {values}; grant select on chromFrag to reader"""
    return {"url": postgres.url(postgres.create_database(script))}


DOCUMENTS = {path.name: path.read_text() for path in sorted((ROOT / "perform_docs").glob("*.xml"))}
IDS_IN = {
    b"<?xm": lambda data: [row[0][0] for row in readers.rowset_cells(data)],
    b"<tab": lambda data: etree.HTML(data).xpath("//td[1]/text()"),
    b"id,c": lambda data: [row[0] for row in readers.csv_rows(data)[1:]],
    b'{"id': lambda data: [json.loads(line)["id"] for line in data.splitlines()],
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("toGFTP" in text)) for name, text in DOCUMENTS.items()]
)
def test_a_perform_document_gives_the_short_fragments(start_site, frog_genome, fragments, request, web, name):
    web.publish("/table.xsl", (ROOT / "perform_docs/table.xsl").read_bytes())
    document = DOCUMENTS[name].replace("http://localhost:8000", web.url)
    store = request.getfixturevalue("gsi_gridftp") if "toGFTP" in document else None
    remotes = {"web": {"url": web.url}} | ({"store": store.remote} if store else {})
    site = start_site(resources={"frogGenome": frog_genome}, remotes=remotes)
    with gds.connect(site.factory) as session:
        if store:
            target = f'host="{store.host}" port="{store.port}"'
            assert session.perform(document.replace('host="localhost" port="2811"', target)) == {}
            data = (delivered := store.folder / "frogs/short-fragments.xml").read_bytes()
            delivered.unlink()
        else:
            (data,) = session.perform(document).values()
    assert sorted(map(int, IDS_IN[data[:4]](data))) == [row[0] for row in fragments if row[3] < 20000]


def test_the_architecture_page_names_only_code_that_exists():
    page = (ROOT / "docs/internals/architecture.md").read_text()
    groups = {f"gds.{group}" for group in get_args(plugins.Group)}
    names = set(re.findall(r"`(gds\w*\.[\w.]+)`", page))
    assert groups <= names
    for name in names - groups:
        pkgutil.resolve_name(name)
    assert [path for path in re.findall(r"`(gds/[\w./]+)`", page) if not (ROOT / path).exists()] == []
