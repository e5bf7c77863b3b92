"""Calls that arrive together take their steps on one thread, and none waits for one that turns out long."""

import asyncio
import threading
import time

import pytest

from gds.core.threads import ThreadPool
from gds.server import calling
from gds.server.calling import CallScheduler


def run(main):
    async def bounded():
        return await asyncio.wait_for(main(CallScheduler(ThreadPool())), 30)

    return asyncio.run(bounded())


def noting(steps, name):
    def work(_):
        for number in range(2):
            steps.append((number, name, threading.get_ident()))
            yield
        return name

    return work


def test_calls_that_arrive_together_are_in_step_on_one_thread(monkeypatch):
    monkeypatch.setattr(calling, "_PATIENCE_SECONDS", 20)
    monkeypatch.setattr(calling, "_QUICK_SECONDS", 20)
    steps = []

    async def main(scheduler):
        return await asyncio.gather(*(scheduler.submit(noting(steps, name)) for name in range(40)))

    assert run(main) == list(range(40))
    assert [step[:2] for step in steps[:32]] == [(number, name) for number in range(2) for name in range(16)]
    assert len({thread for *_, thread in steps[:32]}) == 1


@pytest.mark.parametrize("place", range(3))
def test_a_call_may_wait_for_the_others_of_its_batch_and_for_the_loop(place):
    released = threading.Event()

    def waiting(_):
        yield
        return released.wait(20)

    async def main(scheduler):
        works = [noting([], "a"), noting([], "b")]
        works.insert(place, waiting)
        futures = list(map(scheduler.submit, works))
        last = futures.pop(place)
        others = await asyncio.gather(*futures)
        released.set()
        return others, await last

    assert run(main) == (["a", "b"], True)


@pytest.mark.parametrize("is_quick", [True, False])
def test_an_overdue_call_gives_its_early_result_and_goes_on(is_quick):
    released, claimed = threading.Event(), []

    def steps():
        yield
        return released.wait(20)

    def work(call):
        claimed.append((yield from call.attempt(steps(), "early")))
        return "late"

    async def main(scheduler):
        # Overdue before its first step, it would only return.
        while (result := await scheduler.submit(work, is_quick=is_quick)) == "late":
            claimed.clear()
        released.set()
        while not claimed:
            await asyncio.sleep(0.01)
        return result

    assert (run(main), claimed) == ("early", [False])


def test_one_calls_error_is_its_own():
    def failing(_):
        yield
        raise KeyError

    async def main(scheduler):
        return await asyncio.gather(*map(scheduler.submit, [failing, noting([], "b")]), return_exceptions=True)

    failure, result = run(main)
    assert (type(failure), result) == (KeyError, "b")


def test_calls_that_keep_waiting_come_to_run_side_by_side(monkeypatch):
    monkeypatch.setattr(calling, "_PATIENCE_SECONDS", 20)
    monkeypatch.setattr(calling, "_SECONDS_WITHOUT_BATCHES", 60)
    together = threading.Barrier(4, timeout=10)

    def doing(action):
        def work(_):
            yield
            return action()

        return work

    async def main(scheduler):
        for _ in range(30):
            await scheduler.submit(doing(lambda: time.sleep(0.004)))
        return await asyncio.gather(*(scheduler.submit(doing(together.wait)) for _ in range(4)))

    assert sorted(run(main)) == [0, 1, 2, 3]
