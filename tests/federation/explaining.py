"""A query's rows, and what moved for it."""

import gds


def rows(site, sql, parameters=(), **options):
    with gds.connect(site.factory, **options) as session:
        return list(session.query(sql, parameters).rows())


def explained(site, sql, parameters=(), **options):
    with gds.connect(site.factory, **options) as session:
        return session.query(f"explain {sql}", parameters).table().to_pylist()


def fetches(site, sql, *facts, **options):
    steps = (it for it in explained(site, sql, **options) if it["step"] == "fetch")
    return sorted(tuple(it[fact] for fact in facts) for it in steps)
