"""Which of the jobs that are due may make an attempt now.

Each kind of job has `running_jobs` places of its own, because one kind waits for another: replications that had taken
every place would never get the looks of their subscriptions, here or at a site in the same plight.
"""

import threading
from collections import Counter, defaultdict, deque

from gds.container.jobs.state_machine import JobStateMachine
from gds.core.limits.quotas import UserQuotas


class JobSlots:
    def __init__(self, shares: UserQuotas) -> None:
        self._shares = shares
        self._under_way: dict[str, JobStateMachine] = {}
        self._changing = threading.Lock()

    def take(self, due: list[JobStateMachine]) -> list[JobStateMachine]:
        """A free place goes to the user who holds the fewest, and among equals to the one who has waited longest."""
        if not due:
            return []
        total, share = self._shares.total("running_jobs").most, self._shares.share("running_jobs").most
        kinds: dict[str, dict[str | None, deque[JobStateMachine]]] = defaultdict(lambda: defaultdict(deque))
        chosen = []
        with self._changing:
            for course in due:
                if course.path not in self._under_way:
                    kinds[course.kind][course.owner].append(course)
            for kind, lines in kinds.items():
                held = Counter(it.owner for it in self._under_way.values() if it.kind == kind)
                while held.total() < total and (users := [it for it in lines if lines[it] and held[it] < share]):
                    held[user := min(users, key=held.__getitem__)] += 1
                    chosen.append(lines[user].popleft())
            self._under_way |= {it.path: it for it in chosen}
        return chosen

    def give_back(self, course: JobStateMachine) -> None:
        with self._changing:
            del self._under_way[course.path]
