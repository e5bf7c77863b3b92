"""Uses a site in every way that leaves something stored, and packs what it left as VERSION.tar.xz beside this file.

Run it once for each release, with that release's code. It needs PostgreSQL.

    git worktree add ../release COMMIT && make -C ../release .venv/installed
    PYTHONPATH=../release ../release/.venv/bin/python tests/releases/make_state.py VERSION
"""

import io
import json
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import gds
from gds.server import configuration
from gds.server.http_server import serving
from tests import calls
from tests.servers.postgresql import postgres_program, postgres_server

# Jobs hold whole addresses, so the state opens only on its own port. These are below the range that systems hand out.
PORTS = {"sqlite": 28310, "postgresql": 28311}
FROGS = """
    create table frogs (id integer primary key, name text, mass real, tag blob, odd);
    insert into frogs values (1, 'Rana 東京', 0.1, x'00ff', 7), (2, '', null, null, 'n/a'),
                             (9007199254740993, null, 1e300, x'', 2.5);
    create table ponds (id integer primary key, name text);
    insert into ponds values (1, 'north'), (2, 'south'), (3, 'east');
"""
COPY = "create table log (n integer); create table pulled (id integer, name text); create table arrived (n integer)"
BY_ID = """
    <request name="byId"><parameter name="id"/><sqlQueryStatement name="q"><sqlParameter position="1" from="id"/>
    <expression>select name from frogs where id = ?</expression><csvStream name="rows"/></sqlQueryStatement></request>
"""
OFFER = f"""
    <request name="offer" run="false">{calls.query("select * from ponds", output="webRowSetStream")}{calls.stream()}
    </request>
"""
PULL = """
    <request name="pull" run="false">
    <deliverFromGDT name="fetch"><fromGDT streamId="s" token="{token}">{handle}</fromGDT>
    <toLocal name="in"/></deliverFromGDT>
    <sqlBulkLoadRowSet name="load"><webRowSetStream from="in"/><loadIntoTable tableName="pulled"/></sqlBulkLoadRowSet>
    </request>
"""


def settings(state, folder, state_url):
    return configuration.validate(
        {
            "server": {"port": PORTS[state], "owners": ["alice"], "state_url": state_url},
            "resources": {
                "source": {"url": "sqlite:///source.db", "readers": ["alice", "bob", "carol"]},
                "copy": {"url": "sqlite:///copy.db", "write_url": "sqlite:///copy.db", "writers": ["alice"]},
            },
            # The site itself under another name, so that a call to it needs a token.
            "remotes": {"partner": {"url": f"http://localhost:{PORTS[state]}/", "users": ["alice"]}},
            "limits": {"quota_rows": 100000},
        },
        folder,
    )


def execute(file, script):
    with closing(sqlite3.connect(file)) as database:
        database.executescript(script)


def use(site, folder):
    """Returns the tokens and handles that its users would have kept."""
    url, users = site.container.public_url, site.container.access.users
    source, copy = (f"{url}/ogsa/services/ogsadai/{name}" for name in ("source", "copy"))
    notes = {name: users.add(name) for name in ("alice", "bob", "carol")}
    users.revoke("carol")
    alice, bob = notes["alice"], notes["bob"]

    notes["reading"], notes["writing"] = calls.create(source, token=bob), calls.create(copy, token=alice)
    for request in (BY_ID, OFFER):
        calls.perform(notes["reading"], request, token=bob)
    pull_from_bob = PULL.format(token=bob, handle=notes["reading"].replace("127.0.0.1", "localhost"))
    calls.perform(notes["writing"], pull_from_bob, token=alice)

    (kept := gds.detach(source, "select * from frogs order by id", token=alice)).wait()
    notes["kept"] = kept.handle

    with gds.connect(copy, token=alice) as session:
        session.update("insert into log values (1), (2)", request_id="update")
        session.load("log", io.BytesIO(b"n\n3\n"), request_id="load")

    # One delivery has been acknowledged, one waits, and the baseline is that of the second.
    frogs, copies = gds.Distribution(source, token=alice), gds.Distribution(copy, token=alice)
    subscription = frogs.subscribe(table="ponds", changes=True, schedule=gds.Schedule(), name="changes")
    pull, propagation = subscription.pull(), subscription.propagate(copy, table="followed")
    subscription.run()
    next(iter(pull)).acknowledge()
    propagation.wait()
    propagation.stop()
    execute(folder / "source.db", "update ponds set name = 'west' where id = 3")
    subscription.run()
    subscription.wait()

    publication = copies.publication(name="census")
    census = copies.subscribe(publication=publication).pull()
    publication.publish(io.BytesIO(b"pond,frogs\nnorth,12\n"), request_id="first")
    next(iter(census))
    (intake := copies.intake("arrived", mode="append")).deliver(io.BytesIO(b"n\n5\n"), "first")

    jobs = gds.Jobs(url, token=alice)
    made = {"subscription": subscription, "pull": pull, "propagation": propagation}
    made |= {"publication": publication, "census": census, "intake": intake}
    for mode in ("update", "replace"):
        table, schedule = gds.TableCopy("ponds", into=f"{mode}d"), gds.Schedule(cron="0 0 1 7 *", time_zone="UTC")
        made[mode] = jobs.replicate("source", "copy", [table], mode=mode, schedule=schedule, name=mode)
        made[mode].run()
        made[mode].wait()
    return notes | {name: job.id for name, job in made.items()} | {"jobs": [it.id for it in jobs.states()]}


def make(state, folder, state_url=None):
    folder.mkdir()
    execute(folder / "source.db", FROGS)
    execute(folder / "copy.db", COPY)
    with serving(settings(state, folder, state_url), folder) as site:
        notes = use(site, folder)
    (folder / "notes.json").write_text(json.dumps(notes | {"time": time.time()}, indent=1))


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


if __name__ == "__main__":
    (version,) = sys.argv[1:]
    with TemporaryDirectory() as scratch, postgres_server() as postgres:
        make("sqlite", Path(scratch, "sqlite"))
        database = postgres.url(postgres.create_database(), "postgres")
        make("postgresql", Path(scratch, "postgresql"), database)
        dump = [postgres_program("pg_dump"), "--no-owner", "--file", Path(scratch, "postgresql/state.sql"), database]
        subprocess.run(dump, check=True)
        with tarfile.open(Path(__file__).with_name(f"{version}.tar.xz"), "w:xz") as archive:
            for state in PORTS:
                archive.add(Path(scratch, state), state, filter=anonymous)
