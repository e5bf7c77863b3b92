"""Keeps checked plans, so that a document which repeats an earlier one with other values is not checked again."""

import threading
from collections.abc import Hashable, Iterable
from contextlib import suppress

from gds import markup
from gds.errors import GdsError
from gds.markup import Element
from gds.perform.activity import Activity
from gds.perform.plan import Plan

_MOST_PLANS = 256
_MOST_ELEMENTS = 64
_MOST_CHARACTERS = 8192


class PlanCache:
    """Plans of one activity that are not running, by their session, their caller and their document's shape.

    A key can have several, because a caller with no session may run several such requests at once.
    """

    def __init__(self, activities: Iterable[type[Activity]]) -> None:
        self._variable = {kind.element: texts for kind in activities if (texts := vars(kind).get("variable_texts"))}
        self._plans: dict[Hashable, list[Plan]] = {}
        self._count = 0
        self._changing = threading.Lock()

    def shape_of(self, root: Element) -> Hashable | None:
        """All of a document but the texts that its activity can read again, with the lines that a fault would name.

        None for one whose plan cannot be kept.
        """
        if len(root) != 1 or not (variable := self._variable.get(markup.local_name(root[0]))):
            return None
        shape: list[Hashable] = []
        size = 0
        for node in root.iter():
            # A comment, within a document to store.
            if not isinstance(tag := node.tag, str):
                return None
            text = node.text or ""
            if (size := size + len(text)) > _MOST_CHARACTERS or len(shape) == _MOST_ELEMENTS:
                return None
            # The schema lets a nil element have no text.
            kept = bool(text) if tag.rpartition("}")[2] in variable else text
            shape.append((tag, node.sourceline, len(node), kept, node.tail, *node.items()))
        return tuple(shape)

    def take(self, key: Hashable, root: Element) -> Plan | None:
        """The plan, for the document `root`. Nobody else has it until it is put back."""
        with self._changing:
            plan = self._pop(key) if key in self._plans else None
        # Planning anew says where an error is.
        with suppress(GdsError):
            if plan:
                plan.activities[0].read_texts(root[0])
                plan.document = plan.holder = root
            return plan
        return None

    def admits(self, key: Hashable, plan: Plan) -> bool:
        return plan.only_answers and not plan.activities[0].links and len(repr(key)) <= _MOST_CHARACTERS

    def put(self, plan: Plan) -> None:
        """Its request has ended."""
        plan.document = plan.holder = None
        with self._changing:
            # The key that was used last goes to the end.
            self._plans[plan.cache_key] = [*self._plans.pop(plan.cache_key, ()), plan]
            self._count += 1
            if self._count > _MOST_PLANS:
                self._pop(next(iter(self._plans)))

    def _pop(self, key: Hashable) -> Plan:
        plan = self._plans[key].pop()
        self._count -= 1
        if not self._plans[key]:
            del self._plans[key]
        return plan
