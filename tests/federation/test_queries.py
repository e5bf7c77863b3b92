"""One query over several sites."""

import gds


def test_tables_of_two_sites_are_joined(start_module_site, federate, make_sqlite, postgres):
    frogs = make_sqlite("create table frog (id integer, name text); insert into frog values (1, 'a'), (2, 'b')")
    calls = postgres.create_database(
        "create table call (frog int, hertz numeric(6, 2)); insert into call values (1, 1.5), (1, 2), (2, 7);"
        "grant select on call to reader"
    )
    sources = {"zoo": f"sqlite:///{frogs}", "field": postgres.url(calls)}
    site = federate({name: start_module_site(url).factory for name, url in sources.items()})
    sql = "select name, sum(hertz) from zoo.frog join field.call c on frog.id = c.frog where id < ? group by 1"
    with gds.connect(site.factory) as session:
        assert b"".join(session.export(sql, [2])) == b"name,sum(hertz)\na,3.50\n"
        assert [(it.schema, it.name) for it in session.schema()] == [("zoo", "frog"), ("field", "call")]
