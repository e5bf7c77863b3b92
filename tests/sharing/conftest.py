import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests

import gds
from gds.container.audit import search
from gds.container.audit.record import AuditFilter
from tests.access.conftest import GuardedSite, guarded  # noqa: F401

SCRIPT = """
    create table ponds (id integer primary key, name text, note text);
    insert into ponds values (1, 'north', '007'), (2, 'süd 蛙', null), (3, 'west', 'x');
    create table salaries (secret text);
    insert into salaries values ('hush');
"""
REQUEST = """<gridDataServicePerform><request name="pond"><parameter name="id"/>
  <sqlQueryStatement name="q"><sqlParameter position="1" from="id"/>
    <expression>select name from ponds where id = ?</expression><csvStream name="rows"/>
  </sqlQueryStatement></request></gridDataServicePerform>"""


@dataclass
class Sharing:
    """Olga owns the site, Sam may share, and Bob may only read. Only `open` is public."""

    site: GuardedSite
    folder: Path

    def share(self, user="sam", resource="data", **what):
        return gds.share(self.site.factory_of(resource), token=self.site.tokens.get(user, ""), **what)

    def links(self, user):
        return gds.shared_links(self.site.url, token=self.site.tokens.get(user, ""))

    def revoke(self, user, link):
        gds.revoke_link(self.site.url, link, token=self.site.tokens.get(user, ""))

    def records(self):
        return search.page(self.site.site.container.state, AuditFilter())[::-1]

    def change(self, section, **settings):
        self.site.table.get(section, self.site.table["resources"].get(section)).update(settings)
        self.site.reload()


@pytest.fixture
def start_sharing(guarded, make_sqlite, tmp_path):  # noqa: F811
    def start(**sections):
        for name in ("survey/may.csv", "survey/deep/a b.txt", "survey/.hidden", "survey-private.txt"):
            (file := tmp_path / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(name)
        (tmp_path / "pond.xml").write_text(REQUEST)
        url, users = f"sqlite:///{make_sqlite(SCRIPT)}", ["olga", "sam", "bob"]
        resources = {
            "data": {"url": url, "write_url": url, "writers": users, "requests": [tmp_path / "pond.xml"]},
            "open": {"url": url, "readers": ["anyone"]},
            "files": dict.fromkeys(("url", "write_url"), f"files:{tmp_path / 'files'}") | {"writers": users},
        }
        server = {"owners": ["olga"], "sharers": ["sam"]} | sections.pop("server", {})
        return Sharing(guarded(resources, users, server=server, **sections), tmp_path / "files")

    return start


@pytest.fixture
def sharing(start_sharing):
    return start_sharing()


def get(link, method="GET", **options):
    return requests.request(method, getattr(link, "address", link), timeout=30, **options)


def is_dead(link):
    reply = get(link)
    return reply.status_code == 403 and json.loads(reply.text)["detail"].startswith("This link is not valid.")
