import threading
import time
from functools import partial

from gds.core.timer import Timer


def test_slow_jobs_wait_for_their_share_of_the_threads_and_hold_up_no_others():
    timetable, started, release, ran = Timer(8), [], threading.Event(), threading.Event()
    finished = threading.Semaphore(0)

    def hang(number):
        started.append(number)
        release.wait(60)
        finished.release()

    with timetable.running():
        for number in range(20):
            timetable.add(partial(hang, number), is_slow=True)
        timetable.add(ran.set, time.monotonic() + 0.2)
        assert ran.wait(30)
        assert len(started) <= 2
        release.set()
        assert all(finished.acquire(timeout=30) for _ in range(20))


def test_a_job_runs_once_at_its_earliest_time_and_never_beside_itself():
    timetable, events, done = Timer(8), [], threading.Event()

    def job():
        events.append("start")
        if len(events) == 1:
            timetable.add(job)
            time.sleep(0.1)
        events.append("end")
        if len(events) >= 4:
            done.set()

    timetable.add(dropped := partial(events.append, "dropped"))
    timetable.drop(dropped)
    for due in (time.monotonic() + 3600, 0, 0, time.monotonic() + 3600):
        timetable.add(job, due)
    with timetable.running():
        assert done.wait(30)
    assert events == ["start", "end", "start", "end"]
