"""A site's audit records, oldest first."""

import hashlib
import time

from gds.container.audit import search


def of(site, **criteria):
    return search.page(site.site.container.state, search.AuditFilter(**criteria))[::-1]


def last(site):
    return of(site)[-1]


def document_of(site, record):
    return search.document(site.site.container.state, record["id"])[0]


def once(look):
    deadline = time.monotonic() + 30
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def has(record, **facts):
    assert {name: record[name] for name in facts} == facts, record


def measures(data):
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest(), "whole": True}
