from pathlib import Path

import pytest

from tests.console.browsing import Visitor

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
