from pathlib import Path
from types import SimpleNamespace

import pytest

import gds
from tests.console.browsing import Visitor
from tests.servers.programs import free_port

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>\"'&amp;"
PUBLISHED = Path(__file__).parents[2] / "perform_docs/stored_request.xml"


@pytest.fixture(scope="module")
def grid(start_module_site, make_sqlite, sample, tmp_path_factory):
    """A site with users, and every kind of resource."""
    name, text = MARKUP.replace('"', '""'), MARKUP.replace("'", "''")
    odd = make_sqlite(f"""
        create table "{name}" ("{name}" text); insert into "{name}" values ('{text}');
        create table "what?" (n integer); insert into "what?" values (7);
        create table frogs (id integer primary key, name text); insert into frogs values (1, 'Ada');
    """)
    folder = tmp_path_factory.mktemp("folder")
    (folder / "frogs").mkdir()
    (folder / "frogs/eggs.xml").write_text("<paper><title>Eggs</title></paper>")
    both = {"readers": ["alice", "bob"]}
    resources = {
        "frogGenome": sample | {"readers": ["anyone"]},
        "private": dict.fromkeys(("url", "write_url"), f"sqlite:///{odd}")
        | {"readers": ["carol"], "writers": ["alice"], "description": MARKUP},
        "copy": dict.fromkeys(("url", "write_url"), f"sqlite:///{make_sqlite('vacuum')}") | {"writers": ["alice"]},
        "fixed": sample | both | {"free_sql": False, "requests": [str(PUBLISHED)]},
        "papers": {"url": f"xml:{folder}"} | both,
        "files": dict.fromkeys(("url", "write_url"), f"files:{folder}") | both | {"writers": ["alice"]},
    }
    return start_module_site(resources=resources, server={"owners": ["olive"]})


@pytest.fixture(scope="module")
def tokens(grid):
    return {name: grid.token_for(name) for name in ("alice", "bob", "olive")}


@pytest.fixture
def visitor(grid, tokens):
    return lambda name=None: Visitor(grid.url, tokens.get(name))


@pytest.fixture(scope="module")
def shared_pond(start_module_site, make_sqlite, tmp_path_factory):
    """A site for jobs, with a folder for deliveries and a web server that is down."""
    source = make_sqlite("""
        create table frogs (id integer primary key, name text); insert into frogs values (1, 'Ada'), (2, 'Bo');
        create table "-it's odd" (n integer); insert into "-it's odd" values (7);
    """)
    copy, out, down = make_sqlite("vacuum"), tmp_path_factory.mktemp("out"), f"http://127.0.0.1:{free_port()}/"
    resources = {
        "private": {"url": f"sqlite:///{source}", "readers": ["alice"]},
        "copy": dict.fromkeys(("url", "write_url"), f"sqlite:///{copy}") | {"writers": ["alice"], "readers": ["bob"]},
        "files": dict.fromkeys(("url", "write_url"), f"files:{out}") | {"writers": ["alice"]},
    }
    urls = {"out": f"{out.as_uri()}/", "down": down}
    remotes = {name: {"url": url, "write": True, "users": ["alice"]} for name, url in urls.items()}
    site = start_module_site(resources=resources, remotes=remotes, server={"owners": ["olive"]})
    tokens = {name: site.token_for(name) for name in ("alice", "bob", "olive")}
    return SimpleNamespace(
        **{name: Visitor(site.url, token) for name, token in tokens.items()},
        site=site,
        tokens=tokens,
        copy=copy,
        out=out,
        down=down,
        jobs=gds.Jobs(site.url, token=tokens["alice"]),
        distribution=gds.Distribution(site.factory_of("private"), token=tokens["alice"]),
    )


@pytest.fixture
def pond(shared_pond):
    """It has no jobs."""
    yield shared_pond
    for state in reversed(shared_pond.jobs.states()):
        shared_pond.jobs.find(state.id).drop()
