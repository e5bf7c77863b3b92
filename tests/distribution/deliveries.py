"""Deliveries made by hand, and what takes them without a propagation."""

import secrets
import sqlite3
from contextlib import closing, nullcontext

import pyarrow as pa

from gds.client.rules import to_xml
from gds.container.access.caller import Caller
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.rules import JobRules
from gds.rows import CHANGE, Column, Kind, Rows, schema_of
from gds.services.distribution.delivery import Delivery
from gds.services.distribution.recipients.lookup import recipient_for

FROGS = (Column("id", Kind.BIGINT, "bigint"), Column("name", Kind.TEXT, "text"))


def make_delivery(*rows, columns=FROGS, number=1, key=(), whole=True, changes=False):
    """Each value is its text. Every two rows make a batch."""
    columns = [Column(CHANGE, Kind.TEXT, "text")] * changes + list(columns)
    dicts = [dict(zip((it.name for it in columns), row, strict=True)) for row in rows]
    batches = pa.Table.from_pylist(dicts, schema_of(columns)).to_batches(2)

    def read():
        return nullcontext(Rows(columns, iter(batches)))

    return Delivery(secrets.token_hex(8), number, "frogs", 0, changes, whole, tuple(key), len(rows), 0, 0, read)


def changes(*rows, whole=False, number=2, **more):
    return make_delivery(*rows, changes=True, whole=whole, number=number, **{"key": ["id"]} | more)


def rules_of(noun, **terms):
    return JobRules.parse(noun, to_xml(noun, terms))


def deliver(site, delivery, job="/job", **terms):
    rules, context = rules_of("propagation", **terms), site.site.jobs.for_caller(Caller())
    recipient_for(rules, context).deliver(delivery, attempt := JobAttempt(job, 1, rules, context, lambda *_: None))
    return attempt


def writable(path):
    return {"url": f"sqlite:///{path}", "write_url": f"sqlite:///{path}"}


def sql(path, statement):
    with closing(sqlite3.connect(path, timeout=20)) as database, database:
        return database.execute(statement).fetchall()
