"""A federation of ours, and PostgreSQL's foreign tables, over the same databases."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from benchmarks.stage import USER, Site, Stage
from tests.servers.postgresql import PASSWORD
from tests.servers.programs import free_port


@contextmanager
def federation(
    stage: Stage, urls: Mapping[str, str], relay: Callable[[int], int] = lambda port: port
) -> Iterator[Site]:
    """A site for each database, and one that federates them. `relay` gives the port by which a site's is reached."""
    with ExitStack() as stack:
        sources, remotes = "", ""
        for name, url in urls.items():
            public_url = f"http://127.0.0.1:{relay(port := free_port())}/"
            resource, server = f'url = "{url}"\nreaders = ["{USER}"]', f'port = {port}\npublic_url = "{public_url}"'
            site = stack.enter_context(stage.site_of(resource, server))
            sources += f'federates.{name} = "{site.factory}"\n'
            remotes += f'[remotes.{name}]\nurl = "{public_url}"\ntoken = "{site.token}"\nusers = ["{USER}"]\n'
        yield stack.enter_context(stage.site_of(f'readers = ["{USER}"]\n{sources}{remotes}'))


def foreign_tables(
    stage: Stage, databases: Mapping[str, str], ports: Mapping[str, int], fetch_size: int = 10_000
) -> str:
    """A further database, with a schema for each of those, statistics, and room to join in memory."""
    postgres, script = stage.postgres, "create extension postgres_fdw;"
    for name, database in databases.items():
        script += f"""
            create server {name} foreign data wrapper postgres_fdw options (
                host '127.0.0.1', port '{postgres.port}', dbname '{database}', sslmode 'disable',
                fetch_size '{fetch_size}', use_remote_estimate 'true', async_capable 'true');
            create user mapping for postgres server {name} options (user 'reader', password '{PASSWORD}');
            create schema {name};
            import foreign schema public from server {name} into {name};"""
    database: str = postgres.create_database(script)
    tables = postgres.execute("select ftrelid::regclass::text from pg_foreign_table", database)
    postgres.execute(f"analyze {', '.join(name for (name,) in tables)}", database)
    for name, port in ports.items():
        postgres.execute(f"alter server {name} options (set port '{port}')", database)
    postgres.execute(f"alter database {database} set work_mem = '256MB'")
    return database
