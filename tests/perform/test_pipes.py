"""When a pipe spools, and what that costs."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.settings import MEGABYTE
from gds.errors import Terminated
from gds.perform import pipes
from gds.perform.pipes import Pipe, PipeGroup
from tests.servers.programs import eventually


@pytest.fixture
def group(tmp_path):
    yield (group := PipeGroup(Cancellation(), Spool(tmp_path, 100)))
    group.cancellation.cancel(Terminated("The test is over."))
    group.wake()
    group.close()


def test_small_items_wait_on_disk_and_come_back_in_order(group):
    pipe = Pipe(group)
    pipe.postponed = True
    tracemalloc.start()
    for number in range(30_000):
        pipe.put(number, 4000)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < MEGABYTE
    items = iter(pipe)
    assert [next(items) for _ in range(10)] == list(range(10))
    for number in range(30_000, 33_000):
        pipe.put(number, 4000)
    pipe.end()
    assert list(items) == list(range(10, 33_000))


def test_a_reader_downstream_has_a_pipe_spool_only_when_that_is_stuck(group, monkeypatch):
    monkeypatch.setattr(pipes, "_PATIENCE_SECONDS", 0.01)
    first, second = Pipe(group), Pipe(group)
    first.downstream = {second}
    threading.Thread(target=second.wait, daemon=True).start()
    eventually(lambda: group.starved)
    first.put("a", 4 * MEGABYTE)
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(first.put, "b", 1)
        with pytest.raises(TimeoutError):
            writing.result(0.1)
        monkeypatch.setattr(pipes, "_STUCK_SECONDS", 0)
    second.end()
    first.end()
    assert list(first) == ["a", "b"]
    eventually(lambda: not group.starved)


def test_a_pipe_of_tiny_items_is_full_long_before_their_data_would_fill_it():
    """Each result of a statement that runs for many keys takes far more memory than its few bytes."""
    pipe, count = Pipe(PipeGroup(Cancellation(), SimpleNamespace(file=None))), 0
    while not pipe.awaits_reader:
        pipe.put(b"1", 1)
        count += 1
    assert 100 < count < 2000


@pytest.mark.parametrize("is_its_own", [True, False])
def test_a_reader_that_has_items_and_has_yet_to_wake_makes_no_pipe_spool(group, monkeypatch, is_its_own):
    spooled = []
    monkeypatch.setattr(group, "spool", spooled.append)
    full = Pipe(group)
    other = full if is_its_own else Pipe(group)
    with ThreadPoolExecutor() as threads:
        threads.submit(other.wait)
        eventually(lambda: group.starved)
        # Until `put` waits, and so lets go of the lock, neither reader can run.
        with group.lock:
            read = threads.submit(list, full)
            other.put("a", 0)
            full.put("b", 4 * MEGABYTE)
            full.put("c", 0)
            full.end()
        assert not spooled
        assert read.result()[-2:] == ["b", "c"]
