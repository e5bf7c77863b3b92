"""The commands and the Python in the pages on jobs run, on a site like the one that they describe."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gds

DOCS = Path(__file__).parents[2] / "docs"
SITE, STORE = "http://127.0.0.1:8080", "gsiftp://store.example.org/"


@pytest.fixture
def manual(start_site, sample, make_sqlite, new_store, tmp_path):
    """Runs a page's examples in one language. Gives what they print, or else their variables."""
    copy = dict.fromkeys(("url", "write_url"), f"sqlite:///{make_sqlite('create table other (n)')}")
    (store := new_store("file")).put("reads.bam", b"ACGT")
    site = start_site(resources={"frogGenome": sample, "copy": copy}, remotes={"store": store.remote})

    def run(page, language):
        section = (DOCS / page).read_text().partition("## Commands and Python\n")[2].partition("\n## ")[0]
        (example,) = re.findall(rf"(?ms)^```{language}\n(.*?)^```", section)
        example = example.replace(SITE, site.url).replace(STORE, store.remote["url"])
        if language == "python":
            exec(example, names := {})
            return names
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(
            ["sh", "-ec", example], cwd=tmp_path, env=os.environ | path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def count(table):
        with gds.connect(site.factory_of("copy")) as session:
            return len(list(session.query(f"select * from {table}")))

    run.store, run.count, run.jobs = store, count, gds.Jobs(site.url)
    return run


def test_replication_and_steering(manual):
    manual("replication.md", "sh")
    assert "cron: 0 4 * * 1" in manual("jobs.md", "sh")
    assert manual.count("chromosome") == 10
    assert manual("jobs.md", "python")["state"].runs == 2
    assert manual("replication.md", "python")["state"].rows_moved == manual.count("fragments") + 10


def test_transfer(manual):
    manual("transfer.md", "sh")
    assert manual("transfer.md", "python")["state"].status == "COMPLETED"
    assert list(manual.store.files().values()) == [b"ACGT"] * 3


def test_subscriptions(manual):
    assert "246,609\n" in manual("subscriptions.md", "sh")
    assert manual.count("short") == len(manual("subscriptions.md", "python")["rows"]) > 0


def test_recipients(manual):
    manual("recipients.md", "python")
    assert manual.count("sightings") == 2
    assert [it.split() for it in manual.store.files().values() if it != b"ACGT"] == [
        [b"pond,frogs", b"north,12", b"south,7"]
    ]
