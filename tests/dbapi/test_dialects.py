"""What SQLAlchemy's own suite does not try: addresses, tokens, exact values, and resources that are only read."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.ext.automap import automap_base

import gds
from tests.servers.certificates import certificates
from tests.servers.programs import free_port

FAMILY = """
    create table parent (id integer primary key, name varchar(20) not null, price decimal(7, 2));
    create table child (a integer, b integer, primary key (b, a), foreign key (a) references parent (id));
    create view names as select name from parent;
    create unique index by_name on parent (name, price);
    insert into parent values (1, 'one', 1.5)
"""


@pytest.fixture
def engine_for():
    engines = []

    def make(factory, **options):
        engines.append(sa.create_engine(f"gds+{factory}", **options))
        return engines[-1]

    yield make
    for engine in engines:
        engine.dispose()


def test_tables_views_and_keys_are_reflected(publish, system, engine_for):
    engine = engine_for(publish(system, FAMILY).site.factory)
    (metadata := sa.MetaData()).reflect(engine, views=True)
    parent, child = metadata.tables["parent"], metadata.tables["child"]
    assert (engine.name, sorted(metadata.tables)) == (system, ["child", "names", "parent"])
    assert sa.inspect(engine).get_view_names() == ["names"]
    assert (parent.c.name.type.length, parent.c.name.nullable, parent.c.price.type.scale) == (20, False, 2)
    assert [column.name for column in child.primary_key] == ["b", "a"]
    assert [(it.name, it.unique, it.columns.keys()) for it in parent.indexes] == [("by_name", True, ["name", "price"])]
    assert child.c.a.references(parent.c.id)
    with engine.connect() as connection:
        assert str(connection.execute(sa.select(parent).limit(5)).one()) == "(1, 'one', Decimal('1.50'))"
    with pytest.raises(sa.exc.NoSuchTableError):
        sa.Table("missing", metadata, autoload_with=engine)


def test_what_the_login_may_not_read_is_not_reflected(publish, engine_for):
    script = """
        create table secret (n int); create table part (id int, hidden int, primary key (id, hidden));
        revoke all on secret, part from reader; grant select (id) on part to reader
    """
    (metadata := sa.MetaData()).reflect(engine_for(publish("postgresql", script).site.factory))
    assert {name: table.c.keys() for name, table in metadata.tables.items()} == {"part": ["id"]}
    assert not metadata.tables["part"].primary_key


def test_the_orm_learns_new_keys_and_keeps_values_exact(publish, system, engine_for):
    class Base(orm.DeclarativeBase):
        pass

    class Frog(Base):
        __tablename__ = "Frog's"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        seen: orm.Mapped[datetime]
        at: orm.Mapped[time]
        tag: orm.Mapped[UUID]
        tiny: orm.Mapped[Decimal] = orm.mapped_column(sa.Numeric(30, 20))
        notes = orm.mapped_column(sa.JSON)

    values = {
        "seen": datetime(2020, 1, 2, 3, 4, 5, 678901),
        "at": time(1, 2, 3, 4),
        "tag": UUID(int=2**127 + 2**78 + 2**63),
        "tiny": Decimal("1.5E-15"),
        "notes": {"a": [1.5, None, "é?"]},
    }
    engine = engine_for(publish(system).site.factory)
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add_all(frogs := [Frog(**values), Frog(**values)])
        session.commit()
        assert [frog.id for frog in frogs] == [1, 2]
        assert {name: getattr(frogs[1], name) for name in values} == values


def test_an_insert_never_reports_another_rows_key(publish, system, engine_for):
    key, unique = sa.Column("id", sa.Integer, primary_key=True), sa.Column("u", sa.Integer, unique=True)
    (table := sa.Table("t", sa.MetaData(), key, unique)).create(engine := engine_for(publish(system).site.factory))
    insert = {"postgresql": postgresql, "sqlite": sqlite}.get(system, mysql).insert(table)
    if isinstance(insert, mysql.Insert):
        ignoring, updating = insert.prefix_with("ignore"), insert.on_duplicate_key_update(u=1)
    else:
        ignoring = insert.on_conflict_do_nothing()
        updating = insert.on_conflict_do_update(index_elements=["u"], set_={"u": 1})
    inserts = [insert.values(u=1), ignoring.values(u=2), updating.values(u=1), insert.values(id=sa.literal(70) + 7)]
    # MariaDB warns of a row that it ignores, which fails the statement.
    inserts.append(updating.values(u=1) if isinstance(insert, mysql.Insert) else ignoring.values(u=1))
    expected = [1, 2, 1, 77, None] if system == "postgresql" else [1, 2, None, None, None]
    with engine.begin() as connection:
        assert [connection.execute(it).inserted_primary_key[0] for it in inserts] == expected


@pytest.mark.parametrize("isolation_level", ["READ COMMITTED", "AUTOCOMMIT"])
def test_the_orm_learns_every_kind_of_key_on_postgresql(publish, engine_for, isolation_level):
    script = """
        create sequence unowned start 5000000000;
        create table a (id int generated always as identity primary key, n int);
        create table b (id bigint default nextval('unowned') primary key, n int);
        create table c ("Id?" uuid default gen_random_uuid() primary key, n int);
        create table d (at timestamptz default now(), tag text default 'é', n int, primary key (tag, at));
        grant usage on unowned to writer; revoke all on a_id_seq from writer
    """
    engine = engine_for(publish("postgresql", script).site.factory, isolation_level=isolation_level)
    (base := automap_base()).prepare(autoload_with=engine)
    with orm.Session(engine) as session:
        for name in "abcd":
            session.add(row := base.classes[name](n=1))
            session.flush()
            stored = session.execute(sa.select(*base.metadata.tables[name].primary_key)).one()
            assert sa.inspect(row).identity == tuple(stored)


def test_postgresqls_own_types_survive_a_copy_between_reflected_tables(publish, engine_for):
    script = r"""
        create type mood as enum ('sad', 'glad');
        create table a (m mood, ms mood[], ts text[], ns numeric[], bs bytea[], odd int[], j jsonb, u uuid, z timetz,
                        i interval, bits varbit, r int4range, d date, big numeric);
        create table b (like a);
        comment on table a is 'first'; comment on column a.m is 'how';
        insert into a values ('glad', '{sad}', array['a"\', null, 'NULL', ''], '{{1.10},{2}}', array['\x00'::bytea],
            '[0:1]={1,2}', '{"k": 0.12345678901234567890123}', gen_random_uuid(), '01:02+03', '1 day 1 s', '101',
            '[1,5)', 'infinity', 1e-40)
    """
    db = publish("postgresql", script)
    (metadata := sa.MetaData()).reflect(engine := engine_for(db.site.factory))
    a, b = metadata.tables["a"], metadata.tables["b"]
    assert (a.comment, a.c.m.comment, a.c.m.type.enums) == ("first", "how", ["sad", "glad"])
    with engine.begin() as connection:
        row = connection.execute(sa.select(a).where(a.c.j.has_key("k"), a.c.ts.contains([""]))).mappings().one()
        assert (row["z"], type(row["u"])) == (time(1, 2, tzinfo=timezone(timedelta(hours=3))), UUID)
        connection.execute(b.insert(), dict(row))
        connection.execute(b.insert(), [dict(row)] * 2)
        ranges = [postgresql.Range(1, 5), postgresql.Range(7, None)]
        assert connection.scalar(sa.select(sa.func.count()).where(a.c.r == ranges[0])) == 1
        assert connection.scalar(sa.select(sa.literal(ranges, postgresql.INT4MULTIRANGE))) == "{[1,5),[7,)}"
        literals = [date.max, datetime.min.replace(tzinfo=UTC), timedelta(1, 1)]
        assert list(connection.execute(sa.select(*map(sa.literal, literals))).one()) == literals
        assert connection.scalar(sa.select(sa.literal([1, 2], postgresql.ARRAY(sa.Integer)))) == [1, 2]
    assert db.rows("select b::text from b") == db.rows("select a::text from a") * 3


def test_sqlite_keeps_offsets_and_digits(publish, engine_for):
    engine = engine_for(publish("sqlite", "create table t (at timestamp, n numeric)").site.factory)
    table = sa.Table("T", sa.MetaData(), autoload_with=engine)
    moment = datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=-3)))
    rows = [(moment, Decimal(2**53 + 1)), (None, Decimal("1E-12"))]
    with engine.begin() as connection:
        connection.execute(table.insert().values(rows))
        assert connection.execute(sa.select(table)).all() == rows


def test_folders_federations_and_kept_results_take_duckdbs_sql(start_site, make_sqlite, tmp_path, engine_for):
    (tmp_path / "seen.csv").write_text("id,day\n1,2020-01-02\n3,2021-01-02\n")
    path = make_sqlite(
        "create table seen (id integer, day date); insert into seen values (1, '2020-01-02'), (3, '2021-01-02')"
    )
    port = free_port()
    resources = {
        "db": {"url": f"sqlite:///{path}"},
        "folder": {"url": f"files:{tmp_path}"},
        "all": {"federates": {"a": f"http://127.0.0.1:{port}/ogsa/services/ogsadai/db"}},
    }
    site = start_site(resources=resources, server={"port": port})
    kept = gds.detach(site.factory_of("db"), "select * from seen")
    kept.wait()
    for factory, schema, name in (
        (site.factory_of("folder"), None, "seen.csv"),
        (site.factory_of("all"), "a", "seen"),
        (kept.handle, None, "result"),
    ):
        table = sa.Table(name, sa.MetaData(), schema=schema, autoload_with=(engine := engine_for(factory)))
        query = sa.select(table, table.c.id / 16).where(table.c.day > date(2020, 6, 1)).order_by(table.c.id).limit(9)
        with engine.connect() as connection:
            assert connection.execute(query).all() == [(3, date(2021, 1, 2), Decimal("0.1875"))]


def test_a_token_comes_from_the_url_or_the_environment_and_is_never_shown(start_site, sample, engine_for, monkeypatch):
    site = start_site(resources={"data": sample | {"readers": ["ann"]}})
    token = site.token_for("ann")
    with pytest.raises(sa.exc.OperationalError):
        engine_for(site.factory)
    with pytest.raises(sa.exc.ArgumentError) as refused:
        engine_for(f"{site.factory}?token={token}")
    engines = [engine_for(site.factory.replace("://", f"://:{token}@"))]
    monkeypatch.setenv("GDS_TOKEN", token)
    for engine in (*engines, engine_for(site.factory)):
        with engine.connect() as connection:
            assert connection.scalar(sa.text("select 1")) == 1
            assert token not in repr([engine, engine.url, connection.connection.dbapi_connection, refused.value])


def test_an_https_address_takes_the_certificates_to_trust(start_site, tmp_path, engine_for):
    made = certificates(tmp_path)
    site = start_site(server={"tls_cert": made.server, "tls_key": made.server_key})
    with pytest.raises(sa.exc.OperationalError, match="not trusted"):
        engine_for(site.factory)
    with engine_for(f"{site.factory}?ca={made.ca}").connect() as connection:
        assert connection.scalar(sa.select(1)) == 1


def test_an_unknown_database_gets_standard_sql_and_the_schemas_reflection(make_sqlite, start_site, engine_for):
    engine = engine_for(f"{start_site(f'sqlite:///{make_sqlite(FAMILY)}').factory}?dbms=other")
    child = sa.Table("child", sa.MetaData(), autoload_with=engine)
    parent = child.metadata.tables["parent"]
    assert (engine.name, parent.c.name.type.length, child.c.a.references(parent.c.id)) == ("gds", 20, True)
    with engine.connect() as connection:
        assert connection.execute(sa.select(parent.c.name).where(parent.c.id == 1)).all() == [("one",)]


def test_a_pool_waits_for_its_site_and_recovers_from_a_restart(start_site, engine_for):
    server = {"port": free_port()}
    factory = f"http://127.0.0.1:{server['port']}/ogsa/services/ogsadai/frogGenome?dbms=sqlite"
    engines = [engine_for(factory), engine_for(factory, pool_pre_ping=True)]
    for _ in range(2):
        site = start_site(server=server)
        for engine in engines:
            with engine.connect() as connection:
                assert connection.scalar(sa.select(1)) == 1
        site.stop()
    with engines[0].connect() as connection, pytest.raises(sa.exc.OperationalError) as raised:
        connection.scalar(sa.select(1))
    assert raised.value.connection_invalidated
