"""What the tests of the query service share."""

from xml.sax.saxutils import quoteattr

from gds.soap import addresses
from tests import calls

FROGS = """
    create table pond (id integer primary key, name text);
    create table frog (id integer primary key, name text, pond integer references pond (id));
    insert into pond values (1, 'mill');
    insert into frog values (1, 'Ann', 1), (2, 'Bo', 1), (3, 'Cy', null);
"""
COUNT = "select count(*) as n from zoo.frog"


def remotes(*sites, **more):
    return {f"site{number}": {"url": site.url, **more} for number, site in enumerate(sites)}


def part(kind, **attributes):
    return f"<g:{kind} {' '.join(f'{name}={quoteattr(value)}' for name, value in attributes.items())}/>"


def source(name, factory, **more):
    return part("source", name=name, factory=factory, **more)


def imports(session, *parts, token=None):
    """The names of what was imported."""
    return [
        it.get("name") for it in calls.call(session.handle, f"<g:importSchema>{''.join(parts)}</g:importSchema>", token)
    ]


def lines(session, sql):
    """The rows as CSV, without the header."""
    return b"".join(session.export(sql)).decode().splitlines()[1:]


def tables(session):
    return [".".join(filter(None, [it.schema, it.name])) for it in session.schema()]


def sessions_on(site, resource="data"):
    return list(site.site.container.deployed[addresses.factory(resource)].instances.copy().values())
