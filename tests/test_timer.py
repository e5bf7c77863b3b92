import threading
import time
from functools import partial

from gds.core import threads
from gds.core.timer import Periodic, Timer
from tests.servers.programs import eventually


def test_slow_jobs_wait_for_their_share_of_the_threads_and_hold_up_no_others():
    timer, started, release, ran = Timer(8), [], threading.Event(), threading.Event()
    finished = threading.Semaphore(0)

    def hang(number):
        started.append(number)
        release.wait(60)
        finished.release()

    with timer.running():
        for number in range(20):
            timer.add(partial(hang, number), is_slow=True)
        timer.add(ran.set, time.monotonic() + 0.2)
        assert ran.wait(30)
        assert len(started) <= 2
        release.set()
        assert all(finished.acquire(timeout=30) for _ in range(20))


def test_a_job_runs_once_at_its_earliest_time_and_never_beside_itself():
    timer, events, done = Timer(8), [], threading.Event()

    def job():
        events.append("start")
        if len(events) == 1:
            timer.add(job)
            time.sleep(0.1)
        events.append("end")
        if len(events) >= 4:
            done.set()

    timer.add(dropped := partial(events.append, "dropped"))
    timer.drop(dropped)
    for due in (time.monotonic() + 3600, 0, 0, time.monotonic() + 3600):
        timer.add(job, due)
    with timer.running():
        assert done.wait(30)
    assert events == ["start", "end", "start", "end"]


def test_nothing_that_hangs_holds_up_a_periodic_callback():
    timer, release, runs = Timer(4), threading.Event(), []
    with timer.running(), Periodic(timer, 0, partial(release.wait, 60), "stuck"):
        for number in range(20):
            timer.add(partial(release.wait, 60), is_slow=bool(number % 2))
        with Periodic(timer, 0.01, lambda: runs.append(threading.current_thread().name), "sweeper"):
            eventually(lambda: len(runs) > 3)
        release.set()
    assert set(runs) == {"sweeper"}


def test_a_periodic_callback_outlasts_its_failures_and_a_lack_of_threads(monkeypatch, caplog):
    start, refusals, runs = threads.ThreadPool.start, [RuntimeError("can't start new thread")], []

    def start_unless_refused(*arguments):
        if refusals:
            raise refusals.pop()
        return start(*arguments)

    monkeypatch.setattr(threads.ThreadPool, "start", start_unless_refused)
    with Periodic(Timer(), 0.01, lambda: runs.append(None) or int("frog"), "failing"):
        eventually(lambda: len(runs) > 2)
    assert "frog" in caplog.text


def test_a_periodic_callback_can_be_woken_and_stopping_waits_for_its_run():
    began, release, events = threading.Event(), threading.Event(), []

    def run():
        began.set()
        release.wait(60)
        events.append("ended")

    (periodic := Periodic(Timer(), 3600, run, "slow")).start()
    periodic.wake()
    assert began.wait(30)
    periodic.wake()
    stopping = threads.start(lambda: periodic.stop() or events.append("stopped"), "stop")
    assert not stopping.wait(0.2)
    release.set()
    assert stopping.wait(30)
    assert events == ["ended", "stopped"]


def test_one_off_callbacks_end_with_the_running_block_and_periodic_ones_go_on():
    timer, late, runs = Timer(), [], []
    with Periodic(timer, 0.01, lambda: runs.append(None), "audit"):
        with timer.running():
            pass
        timer.add(lambda: late.append(None))
        seen = len(runs)
        eventually(lambda: len(runs) > seen + 2)
    assert not late
