"""`gds init`: its SQL and its file make a site that publishes just what was chosen."""

import re
import tomllib
from itertools import count
from urllib.parse import quote

import pytest
from click.testing import CliRunner

import gds
from gds.cli.main import app
from gds.container.access.caller import Caller
from gds.errors import BadSetting, GdsError, NotPermitted, SqlError
from gds.resources.grants import GrantableTable, named
from gds.resources.sql.names import quote_name
from gds.server import configuration
from tests.servers.postgresql import PASSWORD
from tests.servers.programs import eventually

ODD = """My "odd" `100%` it's=a,b"""
NUMBERS = count()


@pytest.fixture
def init(owner):
    def init(source, *options):
        done = CliRunner().invoke(
            app, ["init", str(source), "--config", str(owner.file), *options], catch_exceptions=False
        )
        assert done.exit_code == 0, done.output
        assert PASSWORD not in done.output + owner.file.read_text()
        return done

    return init


@pytest.fixture
def serve(owner, monkeypatch):
    def serve():
        for variable in re.findall(r"\$\{(\w+)", owner.file.read_text()):
            monkeypatch.setenv(variable, PASSWORD)
        owner.file.write_text(owner.file.read_text().replace("port = 8080", "port = 0"))
        assert owner.problems() == []
        return owner.serve()

    return serve


def with_passwords(done):
    return done.stdout.replace("<password>", f"'{PASSWORD}'")


def readable(site, user, tables):
    def can_read(session, table):
        try:
            return bool(list(session.query(f"select n from {quote_name(table)}")))
        except SqlError as error:
            assert "denied" in error.message
            return False

    with gds.connect(site.factory, token=user and site.token_for(user)) as session:
        found = {table for table in tables if can_read(session, table)}
        assert {it.name for it in session.schema()} == found
        return found


@pytest.mark.parametrize("system", ["postgres", "mariadb", "mysql"])
def test_each_user_reads_and_writes_just_what_was_chosen(system, request, init, serve, tmp_path):
    server, database = request.getfixturevalue(system), f"Pond 100%_{next(NUMBERS)}"
    tables, is_postgres = ["frogs", ODD, f"{ODD} pay", "hidden"], system == "postgres"
    name = quote_name if is_postgres else lambda it: "`" + it.replace("`", "``") + "`"
    server.execute(f"create database {name(database)}")
    if is_postgres:
        url, where = server.url(quote(database), "postgres"), quote(database)
        server.execute(f"revoke all on database {name(database)} from public")
    else:
        server.create_login("init_admin")
        server.execute("grant all on *.* to init_admin")
        url, where = server.url(quote(database), "init_admin"), database
    for table in map(name, tables):
        server.execute(
            f"create table {table} (id serial primary key, n int); insert into {table} (n) values (1)", where
        )

    users = ["--user", "anyone", "--user", "Bob.B@lab", "--writer", "carol", "--private", f"{ODD} pay=alice"]
    done = init(url, "--table", "FROGS", "--table", ODD, *users)
    server.execute(with_passwords(done), where)
    site = serve()

    assert readable(site, None, tables) == readable(site, "Bob.B@lab", tables) == {"frogs", ODD}
    assert readable(site, "alice", tables) == {"frogs", ODD, f"{ODD} pay"}
    (tmp_path / "more.csv").write_text("id,n\n1,5\n9,9\n")
    with gds.connect(site.factory, token=site.token_for("carol")) as session:
        assert session.update("insert into frogs (n) values (2)") == 1
        for mode in ("upsert", "replace"):
            assert session.load("frogs", tmp_path / "more.csv", mode=mode) == 2
        for table in tables[2:]:
            with pytest.raises(SqlError, match="denied"):
                session.update(f"delete from {quote_name(table)}")
    with gds.connect(site.factory) as session, pytest.raises(GdsError, match="writ"):
        session.update("delete from frogs")


def test_with_no_choice_one_login_reads_every_table(postgres, init, serve):
    database = postgres.create_database("create table a as select 1 n; create view b as select 1 n")
    done = init(postgres.url(database), "--name", "2024")
    postgres.execute(with_passwords(done), database)
    assert done.stdout.count("CREATE ROLE") == 1 and "export GDS_2024_READ_PASSWORD=" in done.stderr
    assert readable(serve(), None, ["a", "b"]) == {"a", "b"}


@pytest.mark.parametrize("system", ["postgres", "mariadb"])
def test_made_passwords_work_and_are_in_a_private_file(system, request, init, serve, owner):
    server, table = request.getfixturevalue(system), "<password>"
    name = quote_name(table) if system == "postgres" else f"`{table}`"
    database = server.create_database(f"create table {name} as select 1 n")
    if system == "mariadb":
        server.create_login("password_admin")
        server.execute("grant all on *.* to password_admin")
    url = server.url(database, "postgres" if system == "postgres" else "password_admin")
    done = init(url, "--user", "alice", "--user", "bob", "--make-passwords")
    passwords = set(re.findall(r":([\w-]{32,})@", owner.file.read_text()))
    assert len(passwords) == 3 and not any(it in done.stderr for it in passwords)
    assert owner.file.stat().st_mode & 0o077 == 0
    server.execute(done.stdout, database)
    assert readable(serve(), "bob", [table]) == {table}


def test_a_table_that_is_open_to_every_login_is_pointed_out(postgres, init, owner):
    url = postgres.url(postgres.create_database("create table a (); create table b (); grant select on b to public"))
    with pytest.raises(BadSetting, match="cannot be private"):
        init(url, "--table", "a", "--private", "b=alice")
    with pytest.raises(BadSetting, match="both private and for all"):
        init(url, "--table", "a", "--private", "a=alice")
    assert not owner.file.exists()
    assert "REVOKE SELECT ON public.b FROM PUBLIC;" in init(url, "--table", "a").stderr


@pytest.mark.parametrize("grant", ["select on b", "select (n) on b", "select on {}.*"])
def test_a_table_that_mariadb_opens_to_every_login_cannot_be_private(mariadb, init, grant):
    database = mariadb.create_database("create table a (n int); create table b (n int)")
    mariadb.execute(f"grant {grant.format(database)} to public", database)
    choice = [mariadb.url(database), "--table", "a", "--private", "b=alice"]
    with pytest.raises(BadSetting, match="cannot be private") as refusal:
        init(*choice)
    mariadb.execute(refusal.value.hint.removeprefix("First run: "))
    assert "_alice" in init(*choice).stdout


VIEWS = """
    create table staff as select 1 n; create table frogs as select 2 n;
    create view staff_list as select n from staff; create view everyone as select (select max(n) from staff_list) n;
    create view frog_list as select n, '`staff`.`staff`' quoted from frogs staff
"""


@pytest.mark.parametrize("system", ["postgres", "mariadb", "mysql"])
def test_a_view_of_a_private_table_needs_the_owners_consent(system, request, init, serve, owner):
    server = request.getfixturevalue(system)
    database = server.create_database(VIEWS)
    if system != "postgres":
        server.create_login("view_admin")
        server.execute("grant all on *.* to view_admin")
    url = server.url(database, "postgres" if system == "postgres" else "view_admin")
    private = ["--table", "frog_list", "--private", "staff=alice", "--writer", "bob"]
    for leak in (["--table", "staff_list"], ["--table", "everyone"], ["--private", "staff_list=alice,bob"]):
        with pytest.raises(BadSetting, match=r"(?s)private table 'staff'.*--allow-view"):
            init(url, *private, *leak)
    assert not owner.file.exists()

    done = init(url, *private, "--private", "staff_list=alice", "--table", "everyone", "--allow-view", "everyone")
    server.execute(with_passwords(done), database)
    assert readable(serve(), "bob", ["staff", "staff_list", "everyone", "frog_list"]) == {"everyone", "frog_list"}
    assert re.search(r"UPDATE.*frog_list", done.stdout) and not re.search(r"UPDATE.*everyone", done.stdout)
    owner.check("--as", "bob")
    named_views, *_ = re.findall(r"Views that .*\n((?:      .*\n)+)", owner.last.stdout)
    assert ".everyone" in named_views and ("public.staff" in named_views) == (system == "postgres")


def test_a_view_whose_sql_is_hidden_is_not_taken_to_be_harmless(mariadb, init):
    with pytest.raises(BadSetting, match="SHOW VIEW"):
        init(mariadb.url(mariadb.create_database(VIEWS)), "--table", "frog_list", "--private", "staff=alice")


def test_every_way_in_which_postgresql_shows_a_private_tables_rows_is_refused(postgres, init):
    script = """
        create table pay (n int) partition by list (n); create materialized view frozen as select * from pay;
        create table low partition of pay for values in (1); create table high partition of pay for values in (2);
        create view careful with (security_invoker = on) as select * from high
    """
    url = postgres.url(postgres.create_database(script))
    for shown, private in [("pay", "high"), ("high", "pay"), ("frozen", "high")]:
        with pytest.raises(BadSetting, match=f"'{shown}' shows rows of the private table '{private}'"):
            init(url, "--table", shown, "--private", f"{private}=alice")
    assert "careful" in init(url, "--table", "low", "--table", "careful", "--private", "high=alice").stdout


def test_a_name_finds_one_table_or_is_refused():
    tables = [
        GrantableTable("public", "Ab"),
        GrantableTable("public", "aB"),
        GrantableTable("lab", "frogs", in_search_path=False),
    ]
    assert [named(it, tables) for it in ("Ab", "public.aB", "LAB.frogs")] == tables
    with pytest.raises(BadSetting, match="could mean 2"):
        named("ab", tables)
    with pytest.raises(BadSetting, match=r"Did you mean .lab\.frogs"):
        named("frogs", tables)


def test_sqlite_is_published_whole_or_not_at_all(make_sqlite, init, serve, owner, tmp_path):
    file = make_sqlite("create table t (n); insert into t values (1)").rename(tmp_path / 'a "b" ${c} 100%25?.db')
    with pytest.raises(BadSetting, match="every table of the file"):
        init(file, "--table", "t")
    done = init(file, "--user", "bob", "--writer", "alice")
    assert done.stdout == "" and "free_sql" in done.stderr and "gds user add bob" in done.stderr
    site = serve()
    with gds.connect(site.factory, token=site.token_for("alice")) as session:
        assert session.update("update t set n = 2") == 1
    with gds.connect(site.factory, token=site.token_for("bob")) as session, pytest.raises(NotPermitted):
        session.update("update t set n = 3")


def test_nothing_is_written_over_a_file_or_for_a_wrong_choice(make_sqlite, init, owner, tmp_path):
    file = make_sqlite("create table t (n)")
    (tmp_path / "notes.txt").write_text("Not a database, though it is long enough to be one. " * 20)
    for wrong in ([file, "--user", 'a"b'], [file, "--name", "a b"], [tmp_path / "notes.txt"], ["sqlite:///absent.db"]):
        with pytest.raises(GdsError):
            init(*wrong)
        assert not owner.file.exists()
    init(file, "--name", "first")
    with pytest.raises(BadSetting, match="exists"):
        init(file)
    with pytest.raises(BadSetting, match="another url"):
        init(make_sqlite("create table t (n)"), "--name", "first", "--user", "bob")
    assert list(tomllib.loads(owner.file.read_text())["resources"]) == ["first"]


@pytest.mark.parametrize(
    "layout",
    [
        '[resources.a]  # Ours\nurl = "{url}"\nreaders = [\n  "al",  # since May\n]\n\n# Port\n[server]\nport=1',
        '\ufeffresources.a.url = "{url}"\r\nresources.a.readers = ["al"]\r\nserver.port = 1\r\n',
        'resources = {{a = {{url = "{url}", readers = ["al"]}}}}\n[server]\nport = 1\n',
    ],
)
def test_a_resource_and_a_user_are_added_and_the_rest_of_the_file_stays(make_sqlite, init, owner, tmp_path, layout):
    file = make_sqlite("create table t (n)")
    (real := tmp_path / "real.toml").write_bytes(before := layout.format(url=f"sqlite:///{file}").encode())
    real.chmod(0o640)
    owner.file.symlink_to(real)
    (tmp_path / "papers").mkdir()
    init(file, "--writer", "bo")
    init(f"files:{tmp_path}/papers", "--user", "al")
    after, settings = real.read_bytes(), configuration.from_file(owner.file, {})
    first, papers = settings.resources.values()
    assert (first.readers, first.writers, first.write_url) == (("al", "bo"), ("bo",), first.url)
    assert (papers.readers, settings.server.port) == (("al",), 1)
    assert (real.stat().st_mode & 0o777, owner.file.is_symlink()) == (0o640, True)
    rest = iter(after)
    assert all(byte in rest for byte in before)
    assert after.count(b"\r\n") in (0, after.count(b"\n"))
    assert (b"# Port\n[server]" in after) == (b"# Port" in before)
    assert owner.problems() == []


@pytest.mark.parametrize(
    ("section", "arguments", "cause"),
    [
        (
            'url = "postgresql://r@localhost:1/frogs"',
            "postgresql://127.0.0.1:1/frogs --user bo",
            "publish that, as 'a'",
        ),
        ('url = "${NOT_SET_ANYWHERE}"', "postgresql://127.0.0.1:1/frogs --user bo", "publish that, as 'a'"),
        ('url = "FILE"', "FILE --name b", "need no token"),
        ('url = "FILE"\nlogins.bo = "FILE"', "FILE --user bo", "still has a login"),
        ('url = "FILE"\nwriters = ["cy"]', "FILE --writer bo", "also let cy write"),
    ],
)
def test_an_addition_that_could_open_more_than_it_says_is_refused(make_sqlite, init, owner, section, arguments, cause):
    url = f"sqlite:///{make_sqlite('create table t (n)')}"
    owner.file.write_text(before := f'[resources.a]\nreaders = ["al"]\n{section.replace("FILE", url)}')
    with pytest.raises(BadSetting, match=cause):
        init(*arguments.replace("FILE", url).split())
    assert owner.file.read_text() == before


@pytest.mark.slow
@pytest.mark.parametrize("system", ["postgres", "mariadb"])
def test_users_are_added_to_a_running_site_and_get_no_table_that_was_left_out(system, request, init, serve, owner):
    server, name = request.getfixturevalue(system), f"live{next(NUMBERS)}"
    script = "; ".join(f"create table {it} (n int, m int)" for it in ("frog", "staff", "pay"))
    script += "; create view names as select * from staff"
    if system == "postgres":
        admin = server.url(database := server.create_database(script), "postgres")
    else:
        server.create_login(name)
        server.execute(f"grant all on *.* to {name}")
        admin = server.url(database := server.create_database(script, grants=False), name)

    def add(*options):
        done = init(admin, "--make-passwords", *options)
        server.execute(done.stdout, database)
        return done

    def seen_by(user):
        eventually(lambda: site.site.container.access.may_read(Caller(user), name))
        with gds.connect(site.factory, token=site.token_for(user)) as session:
            return {table.name for table in session.schema()}

    first = add("--name", name, "--private", "staff=al", "--private", "pay=al")
    assert "--allow-view them: names" in first.stderr
    shared = re.search(r"CREATE \w+ (\S+)", first.stdout)[1]
    server.execute(f"grant select (n) on staff to {shared}", database)
    site = serve()
    add("--user", "bo", "--private", "pay=cy")
    assert [seen_by(user) for user in ("al", "bo", "cy")] == [{"frog", "staff", "pay"}, {"frog"}, {"frog", "pay"}]
    assert "staff" not in add("--writer", "cy").stdout
    eventually(lambda: site.site.container.access.may_write(Caller("cy"), name))
    with pytest.raises(BadSetting, match="already a user"):
        add("--private", "staff=bo")
    with pytest.raises(BadSetting, match="the resource publishes it"):
        add("--table", "pay", "--private", "frog=di")
    owner.file.chmod(0o644)
    with pytest.raises(BadSetting, match="gets no passwords"):
        add("--user", "di")
