"""A site with a table to subscribe to, and the calls of its GDDProducer."""

import base64
import csv
import io
import sqlite3
from contextlib import closing
from dataclasses import dataclass

import requests

from gds import markup
from gds.client import rules
from gds.client.job import Job
from gds.client.link import HttpLink
from gds.soap import addresses
from tests.servers.programs import eventually

FROGS = "create table frogs (id integer primary key, name text); insert into frogs values (1, 'ann'), (2, 'bo');"
ON_DEMAND = {"on_demand": True}


def change(database, script):
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        connection.executescript(script)


def failure(job):
    eventually(lambda: job.state().status == "FAILED")
    return job.state().last_error


def run(job):
    job.run()
    return job.wait()


def backlog(job):
    return job.service_data("backlog")[0]


@dataclass
class Page:
    facts: dict
    data: bytes | None
    more: int | None

    @property
    def number(self):
        return int(self.facts["number"])

    @property
    def rows(self):
        return [tuple(it) for it in csv.reader(io.StringIO(self.data.decode()))][1:]


class Producer:
    def __init__(self, site, token=None, resource="data"):
        self.address = site.url + addresses.distribution(resource)
        self.http = requests.Session()
        self.http.headers.update({"Connection": "close"} | ({"Authorization": f"Bearer {token}"} if token else {}))

    def create(self, kind, **terms):
        return Job.create(self.http, self.address, f"create{kind}", **terms)

    def changes(self, **terms):
        terms = {"schedule": ON_DEMAND} | ({} if {"query", "publication"} & set(terms) else {"table": "frogs"}) | terms
        return self.create("Subscription", changes=True, **terms)

    def consumption(self, subscription, **terms):
        return self.create("Consumption", subscription=subscription.id, **{"format": "csv"} | terms)

    def same(self, job):
        """The job as this caller reaches it, also after a restart on another port."""
        return Job(addresses.site_of(self.address) + job.id.removeprefix(addresses.site_of(job.id)), self.http)

    def publish(self, job, text=None, **terms):
        data = text and {"format": "csv", "data": base64.b64encode(text.encode()).decode()}
        return HttpLink(self.http).call(
            self.address, rules.to_xml("publishData", {"id": job.id, **(data or {}), **terms})
        )

    def get(self, consumption, **terms):
        reply = HttpLink(self.http).call(self.address, rules.to_xml("getData", {"id": consumption.id, **terms}))
        if not len(reply):
            return None
        data, more = reply.findtext("{*}data"), reply.findtext("{*}more")
        facts = {markup.local_name(it): it.text for it in reply[0]}
        return Page(facts, None if data is None else base64.b64decode(data), more and int(more))

    def drain(self, consumption):
        """The rows of each delivery that waits, which it acknowledges."""
        taken, after = [], None
        for _ in range(100):
            if not (page := self.get(consumption, after=after)):
                return taken
            taken.append(page.rows)
            after = page.number
        raise AssertionError("The deliveries do not end.")
