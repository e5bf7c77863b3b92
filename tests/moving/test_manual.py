"""The commands and the Python in the pages on jobs run, on a site like the one that they describe."""

import pytest

import gds
from tests.manual import SITE, Reader, blocks

pytestmark = pytest.mark.slow

STORE = "gsiftp://store.example.org/"


@pytest.fixture
def manual(start_site, sample, make_sqlite, new_store, tmp_path):
    """Runs a page's examples in one language. Gives what they print, or else their variables."""
    copy = dict.fromkeys(("url", "write_url"), f"sqlite:///{make_sqlite('create table other (n)')}")
    (store := new_store("file")).put("reads.bam", b"ACGT")
    site = start_site(resources={"frogGenome": sample, "copy": copy}, remotes={"store": store.remote})

    reader = Reader(tmp_path, {SITE: site.url, STORE: store.remote["url"]})

    def run(page, language):
        example = "".join(blocks(f"docs/using/{page}", language))
        if language == "python":
            exec(reader.typed(example), names := {})
            return names
        return reader.sh(example)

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


def test_subscriptions(manual, tmp_path):
    assert "246,609\n" in manual("subscriptions.md", "sh")
    (delivered,) = tmp_path.glob("fragments/*.whole.csv")
    assert delivered.read_text().startswith("gds_change,id,")
    assert manual.count("short") == len(manual("subscriptions.md", "python")["rows"]) > 0


def test_recipients(manual):
    manual("recipients.md", "python")
    assert manual.count("sightings") == 2
    assert [it.split() for it in manual.store.files().values() if it != b"ACGT"] == [
        [b"pond,frogs", b"north,12", b"south,7"]
    ]


def test_the_recipients_command(manual):
    manual("recipients.md", "sh")
    ((name, content),) = [(name, content) for name, content in manual.store.files().items() if content != b"ACGT"]
    assert name.endswith(".whole.csv") and content.startswith(b"gds_change,id,name,len\ninsert,1,chr1,")
