"""`gds replicate` and `gds transfer`, and waiting for their jobs."""

import os
import pty
import signal

import pytest

import gds
from gds.cli import copy_jobs
from gds.errors import AddressRefused, BadInput, CallerError
from tests.moving.commands import line_with, run, started, succeed
from tests.servers.programs import free_port


def test_tables_are_replicated_between_resources_known_by_name_or_address(pond):
    one, two = pond.new_table(), pond.new_table()
    tables = "--table", one, "--table", two
    done = succeed("replicate", pond.site.url, "source", pond.factory("copy"), *tables, "--mode", "update", "--wait")
    assert (done.stdout, "6 rows" in done.stderr) == (f"{pond.jobs()[0].id}\n", True)
    assert pond.rows(one) == pond.rows(two) == pond.rows(one, "source")


def test_without_a_table_a_file_is_replicated(pond):
    pond.store.put("a b.txt", b"spawn")
    succeed("replicate", pond.site.url, pond.store.url("a b.txt"), pond.store.url("replica.txt"), "--wait")
    assert pond.store.files()["replica.txt"] == b"spawn"
    assert "give --table" in run("replicate", pond.site.url, "source", "copy").stderr


def test_a_refused_replication_or_transfer_leaves_no_job(pond):
    with pytest.raises(CallerError, match="key"):
        run("replicate", pond.site.url, "source", "copy", "--table", "other", "--mode", "update")
    with pytest.raises(AddressRefused):
        run("transfer", pond.site.url, pond.store.url("a"), "file:///not/listed/a")
    assert pond.jobs() == []


def test_times_are_the_users_unless_a_zone_is_given(pond):
    words = "replicate", pond.site.url, "source", "copy", "--table", pond.new_table()
    day = f"{gds.Job(succeed(*words, '--cron', '@monthly').stdout.strip()).state().next_run:%Y-%m}-20"
    for timing, expected, news in [
        (["--cron", "0 3 * * *"], (21, 15), "in the zone Asia/Kathmandu"),
        (["--at", f"{day} 03:00"], (21, 15), f"once, at {day} 03:00:00"),
        (["--at", "3:00", "--time-zone", "Asia/Tokyo"], (18, 0), "23:45:00"),
    ]:
        with started(*words, *timing, env={"TZ": "Asia/Kathmandu"}) as process:
            job, said = process.communicate()
        due = gds.Job(job.strip()).state().next_run
        assert ((due.hour, due.minute), news in said) == (expected, True), said


def test_the_files_of_a_list_are_transferred(pond):
    for name in "xy":
        pond.store.put(name, name.encode() * 1000)
    listed = "".join(f"{pond.store.url(it)} {pond.store.url(f'{it}.copy')}\n" for it in "xy")
    done = succeed("transfer", pond.site.url, "--list", "-", "--name", "both", "--wait", input=listed)
    assert [pond.store.files()[f"{it}.copy"] for it in "xy"] == [b"x" * 1000, b"y" * 1000]
    assert (done.stdout, "\x1b" in done.stderr) == (f"{gds.Jobs(pond.site.url).find('both').id}\n", False)


def test_a_job_that_fails_ends_the_command_with_its_error(pond):
    with started("transfer", pond.site.url, pond.store.url("absent"), pond.store.url("z"), "--wait") as process:
        job, said = process.communicate()
    assert (process.returncode, gds.Job(job.strip()).state().last_error.message in said) == (1, True)


def test_a_wait_tells_of_retries_and_rides_out_a_restart(start_site, new_store, tmp_path):
    store, port = new_store("file"), free_port()
    remotes = {"store": store.remote, "down": {"url": f"http://127.0.0.1:{free_port()}/"}}
    settings = {"server": {"port": port}, "remotes": remotes, "folder": tmp_path, "job_attempts": 10000}
    site = start_site(**settings, retry_seconds=0.1, longest_retry_seconds=0.3)
    with started("transfer", site.url, remotes["down"]["url"] + "a", store.url("a"), "--wait") as process:
        job = gds.Job(process.stdout.readline().strip())
        assert "refused" in line_with("failed:", process.stderr)
        site.stop()
        line_with("Waiting for the site", process.stderr)
        start_site(**settings)
        line_with("The site is back", process.stderr)
        process.send_signal(signal.SIGINT)
        assert ("The job goes on" in process.stderr.read(), process.wait()) == (True, 130)
    assert not job.state().is_halted


def test_a_terminal_gets_a_bar(pond):
    pond.store.put("big", bytes(1 << 20))
    screen, terminal = pty.openpty()
    words = "transfer", pond.site.url, pond.store.url("big"), pond.store.url("big.copy"), "--wait"
    with started(*words, stderr=terminal, env={"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        while b"is complete" not in shown:
            shown += os.read(screen, 4096)
        assert (process.wait(), process.stdout.read()) == (0, f"{pond.jobs()[0].id}\n")
    os.close(screen)
    assert b"100% of 1.0 MB" in shown


@pytest.mark.parametrize(
    "text",
    [
        "# mine\n\n  ftp://h/a,1   ftp://h/b  \n",
        '\ufeffsource,target\r\n"ftp://h/a,1",ftp://h/b\r\n,\r\n',
        "Files for 1/2/2030;;\rDestination URL;Source URL;\rftp://h/b;ftp://h/a,1;",
        "ftp://h/a,1\tftp://h/b",
        "no;from;to;note\n1;ftp://h/a,1;ftp://h/b;the first",
        '"ftp://h/a,1" "ftp://h/b"\n',
    ],
)
def test_a_list_is_read_as_people_save_it(tmp_path, text):
    (file := tmp_path / "list").write_bytes(text.encode())
    assert copy_jobs.read_list(str(file)) == [("ftp://h/a,1", "ftp://h/b")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ftp://h/a ftp://h/b\nftp://h/c\n", "Line 2"),
        (b"ftp://h/a b ftp://h/c\n", "Line 1"),
        (b"/data/a /data/b\nftp://h/a ftp://h/b\n", "Line 1"),
        (b"ftp://h/a ftp://h/b\na b\n", "Line 2"),
        (b"source,target,\nftp://h/a,1,ftp://h/b\n", "Line 2"),
        (b"source,target\n", "no pair"),
        ("ftp://h/a ftp://h/b".encode("utf-16"), "not UTF-8"),
    ],
)
def test_no_line_of_a_list_is_guessed_at_or_lost(tmp_path, content, message):
    (file := tmp_path / "list").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        copy_jobs.read_list(str(file))
