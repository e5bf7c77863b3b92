"""The reference pages agree with the code, and every example runs."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from lxml import etree
from pydantic import SecretStr

import gds
from gds import configuration, errors, plugins, settings
from tests import calls
from tests.formats import readers
from tests.servers.postgresql import PASSWORD
from tests.servers.process import GDS
from tests.servers.programs import program

ROOT = Path(__file__).parents[1]
SITE = "http://127.0.0.1:8080"


def page(name):
    return (ROOT / name).read_text()


def blocks(name, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page(name))


def table(name, heading):
    """The rows of the first table after a heading."""
    rows = re.search(r"(?m)(^\|.*\n)+", page(name).partition(f"# {heading}\n")[2])[0].splitlines()[2:]
    return [[cell.strip() for cell in row.strip("|").split(" | ")] for row in rows]


def listed(name, heading):
    return sorted(row[0].strip("`") for row in table(name, heading))


@pytest.mark.parametrize(
    ("heading", "section"),
    [
        ("Server", settings.Server),
        ("Resources", settings.Resource),
        ("Tables", settings.GlobalTable),
        ("Remotes", settings.Remote),
        ("Limits", settings.Limits),
    ],
)
def test_every_setting_is_documented_with_its_default_and_help(heading, section):
    def default(field):
        if field.is_required():
            return "required"
        return (
            "none" if field.default in (None, (), "", SecretStr("")) else f"`{json.dumps(field.default, default=str)}`"
        )

    expected = [[f"`{key}`", default(field), field.description] for key, field in section.model_fields.items()]
    assert table("docs/settings.md", heading) == expected


def test_every_fault_is_documented():
    raised = [error for error in errors.family() if error not in (errors.GdsError, errors.CallerError)]
    expected = [[f"`{error.code}`", f"`{error.__name__}`", f"`{error.ogsi_fault}`"] for error in raised]
    assert sorted(row[:3] for row in table("docs/faults.md", "Faults")) == sorted(expected)
    assert len({error.code for error in raised}) == len(raised)


def test_every_activity_format_and_service_data_element_is_documented(session):
    assert listed("docs/activities.md", "Activities") == sorted(it.element for it in plugins.load_all("activities"))
    assert listed("docs/formats.md", "Formats") == sorted(it.element for it in plugins.load_all("formats"))
    ours = [it.text[4:] for it in session.service_data("serviceDataName") if it.text.startswith("dai:")]
    assert listed("docs/services.md", "Service data") == sorted(ours)


def test_every_activity_has_a_sample():
    used = {
        etree.QName(node).localname
        for path in ROOT.glob("perform_docs/**/*.xml")
        for node in etree.parse(path).iter("*")
    }
    assert {it.element for it in plugins.load_all("activities")} - used == set()


def test_every_link_between_pages_leads_somewhere():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
            target = path.parent / file if file else path
            assert target.exists(), (path.name, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], path.name


def test_the_security_page_names_tests_that_exist():
    named = re.findall(r"`(tests/[^`]*)`", page("docs/security.md"))
    assert named and [it for it in named if not (ROOT / it).exists()] == []


def test_the_readme_shows_the_demos_real_output():
    def steady(output):
        return re.sub(r":\d{4,5}/|[0-9a-f]{32}|\d{4}-\S+Z", "", output)

    printed = subprocess.run([*GDS, "demo"], capture_output=True, text=True, check=True)
    assert (steady(printed.stdout), printed.stderr) == (steady(blocks("README.md", "text")[0]), "")


def test_the_readmes_commands_run(site, tmp_path):
    (tmp_path / "perform_docs").symlink_to(ROOT / "perform_docs")
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = blocks("README.md", "sh")[-1].replace(SITE, site.url)
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | path, check=True)
    assert (tmp_path / "short.parquet").read_bytes().endswith(b"PAR1")
    assert "<td>GCGTGGACCTCG</td>" in (tmp_path / "short.html").read_text()


def test_the_manuals_curl_commands_run(site):
    program("curl", "curl")
    script = blocks("docs/services.md", "sh")[0].replace(SITE, site.url)
    assert "no real frog" in subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs(site, example):
    printed = subprocess.run([sys.executable, example, site.url], capture_output=True, text=True, check=True)
    assert "Fragment 246 has 609 bases" in printed.stdout


def test_the_manuals_examples_run(site, session, tmp_path, monkeypatch):
    exec(blocks("docs/clients.md", "python")[0].replace(SITE, site.url), names := {})
    assert len(names["rows"]) == names["arrow_table"].num_rows == names["csv"].count(b"\n") - 1 > 0

    xpath, search = blocks("docs/services.md", "xml")
    assert [it.text for it in calls.find(session.handle, xpath)] == ["coverage"]
    assert len(calls.find(site.registry, search)) == 1

    shown = etree.fromstring(blocks("docs/perform.md", "xml")[0])
    real = calls.perform(session.handle, calls.query("select 1 as n"))
    assert [(it.tag, it.attrib, it.text) for it in shown] == [(it.tag, it.attrib, it.text) for it in real]

    monkeypatch.setenv("FROG_PASSWORD", "x")
    for name in ("proxy.pem", "certificates"):
        (tmp_path / name).touch()
    (tmp_path / "site.toml").write_text(blocks("docs/settings.md", "toml")[0])
    assert configuration.load(str(tmp_path / "site.toml"), {}, tmp_path)[0].remotes["store"].write


def test_the_manuals_grants_make_a_login_that_can_be_published(start_site, postgres):
    grants = blocks("docs/databases.md", "sql")[0].replace("reader", "manual").replace("choose one", PASSWORD)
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
DOCUMENTS["README.md"] = blocks("README.md", "xml")[0]
IDS_IN = {
    b"<?xm": lambda data: [row[0][0] for row in readers.rowset_cells(data)],
    b"<tab": lambda data: etree.HTML(data).xpath("//td[1]/text()"),
    b"id,c": lambda data: [row[0] for row in readers.csv_rows(data)[1:]],
    b'{"id': lambda data: [json.loads(line)["id"] for line in data.splitlines()],
}


@pytest.mark.parametrize("name", DOCUMENTS)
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
