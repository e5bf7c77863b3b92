import threading
from functools import partial

from gds.core import threads
from gds.core.threads import ThreadPool
from tests.servers.programs import eventually


def test_no_job_waits_for_another():
    together, met, kept = threading.Barrier(30), [], ThreadPool()
    for _ in range(2):
        jobs = [kept.start(lambda: met.append(together.wait(20)), "work") for _ in range(30)]
        assert all(job.wait(30) for job in jobs)
    assert len(met) == 60


def test_threads_are_used_again_and_lose_no_job_as_they_end(monkeypatch):
    monkeypatch.setattr(threads, "_SECONDS_OF_LIFE", 0.005)
    used, kept = [], ThreadPool()
    for _ in range(2000):
        assert kept.start(lambda: used.append(threading.current_thread()), "work").wait(20)
    assert len(set(used)) < len(used) == 2000
    eventually(lambda: not any(thread.is_alive() for thread in used))


def test_a_job_that_fails_is_over_and_logged(caplog):
    assert ThreadPool().start(partial(int, "frog"), "work").wait(20)
    assert "Unforeseen error" in caplog.text


def test_a_future_has_the_result_or_the_error_of_its_work():
    assert threads.submit(partial(int, "7"), "work").result(20) == 7
    assert isinstance(threads.submit(partial(int, "frog"), "work", ThreadPool()).exception(20), ValueError)
