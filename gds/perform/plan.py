"""Checks a request's activities and their links, before anything runs."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from typing import TypeVar

from gds import markup
from gds.errors import BadDocument, GdsError, TransactionError, nearest
from gds.markup import Element
from gds.perform.activity import Activity, Input, InputActivity, Output, Result, Scope
from gds.perform.document import Request
from gds.perform.language import Language
from gds.perform.ledger import LedgerEntry

Named = TypeVar("Named", Activity, Output)


@dataclass
class Plan:
    """A request whose activities have been built, checked and put in order."""

    scope: Scope
    names: tuple[str, ...]
    # Producers come before their consumers; otherwise this is the document's order.
    activities: list[Activity]
    outputs: Mapping[str, Output]
    values: Mapping[str, str]
    results: list[Result]
    entry: LedgerEntry | None
    # For the audit record: the element around its activities, the document that was sent, and the path it was sent to.
    holder: Element | None = None
    document: Element | None = None
    service: str = ""
    # Set if it may be used again once its request has ended. See `gds.perform.plan_cache`.
    cache_key: Hashable | None = None

    def check_rights(self) -> None:
        self.scope.check_rights(writes=bool(self.writers))

    def release_content(self) -> None:
        """Once the request is over, keep only its outline."""
        self.values, self.holder, self.document = {}, None, None
        for activity in self.activities:
            activity.release_content()

    @cached_property
    def writers(self) -> list[Activity]:
        return [activity for activity in self.activities if activity.writes]

    @cached_property
    def producers(self) -> Mapping[str, Activity]:
        """The activity that writes each output."""
        return {output.name: activity for activity in self.activities for output in activity.outputs}

    @cached_property
    def links(self) -> list[Input]:
        """Every reading of an output: by an activity, or by the caller."""
        inputs = [link for activity in self.activities for link in activity.inputs]
        return inputs + [result.input for result in self.results]

    @cached_property
    def leaving(self) -> set[Input]:
        """The links by which data leaves the request."""
        delivered = {link for activity in self.activities if activity.destination for link in activity.inputs}
        return delivered | {result.input for result in self.results}

    @property
    def input_streams(self) -> list[InputActivity]:
        return [activity for activity in self.activities if isinstance(activity, InputActivity)]

    @property
    def outside_inputs(self) -> list[Output]:
        """The outputs that bring data from outside the document, and lead to a write."""
        feeding: set[str] = set()
        for activity in reversed(self.activities):
            if activity.writes or any(output.name in feeding for output in activity.outputs):
                feeding.update(link.source for link in activity.inputs)
        from_outside = (output for activity in self.activities if activity.origin for output in activity.outputs)
        return [output for output in from_outside if output.name in feeding]

    @property
    def streams(self) -> list[str]:
        """The results' names, in an order in which they can be read: a count comes only after the others."""
        outputs = {result.name: self.outputs[result.input.source] for result in self.results}
        return sorted(outputs, key=lambda name: outputs[name].receipt and not outputs[name].aside)

    @cached_property
    def only_answers(self) -> bool:
        """Whether all that it does is give results in its reply."""
        delivers = any(activity.destination for activity in self.activities)
        return bool(self.results) and not (self.in_background or self.writers or delivers)

    @cached_property
    def in_background(self) -> bool:
        if any(result.pulled for result in self.results) or any(activity.in_background for activity in self.activities):
            return True
        only_asides = all(self.outputs[result.input.source].aside for result in self.results)
        return only_asides and not any(activity.results for activity in self.activities)


def plan(request: Request, language: Language, scope: Scope, request_id: str | None = None, number: int = 0) -> Plan:
    activities = [_build(node, language, scope) for node in request.activities]
    _by_name(activities, "activities")
    _check_targets(activities)
    writers = [activity for activity in activities if activity.writes]
    _check_writers(writers, scope, request_id)
    declared = [output for activity in activities for output in activity.outputs]
    outputs = _by_name([*(Output(name, items=True) for name in request.values), *declared], "outputs or parameters")
    links = [(activity, link) for activity in activities for link in activity.links]
    for activity, link in links:
        _check_link(activity, link, outputs)
    consumed = {link.source for _, link in links}
    results: dict[str, Result] = {}
    for activity in activities:
        unconsumed = [output.name for output in activity.outputs if output.name not in consumed]
        for result in (*activity.results, *(Result(name, Input(name)) for name in unconsumed)):
            if results.setdefault(result.name, result) is not result:
                raise BadDocument(f"Two results are called '{result.name}'.").at(activity.name, activity.line)
    entry = None
    if request_id and writers:
        entry = LedgerEntry.of(scope.caller.name, request_id, number, request, {activity.name for activity in writers})
    ordered, holder = _in_order(activities), next((node.getparent() for node in request.activities), None)
    return Plan(scope, request.names, ordered, outputs, request.values, list(results.values()), entry, holder)


def _build(node: Element, language: Language, scope: Scope) -> Activity:
    try:
        return language.activities[markup.local_name(node)](node, scope)
    except GdsError as error:
        raise error.at(node.get("name"), markup.line_of(node)) from None


def _by_name(things: Iterable[Named], what: str) -> dict[str, Named]:
    named: dict[str, Named] = {}
    for thing in things:
        if named.setdefault(thing.name, thing) is not thing:
            raise BadDocument(f"Two {what} are called '{thing.name}'.", hint="Rename one.", line=thing.line)
    return named


def _check_targets(activities: list[Activity]) -> None:
    writers: dict[str, Activity] = {}
    for activity in activities:
        if activity.replaces and (first := writers.setdefault(activity.replaces, activity)) is not activity:
            error = BadDocument(f"'{first.name}' also delivers to {activity.replaces}, and one would be lost.")
            raise error.at(activity.name, activity.line)


def _check_writers(writers: list[Activity], scope: Scope, request_id: str | None) -> None:
    for writer in writers:
        try:
            scope.check_writable()
            if writer.stands_alone and (len(writers) > 1 or request_id):
                raise TransactionError(
                    "The database commits this by itself, so it must be the request's only write, with no requestId."
                )
            if request_id and not all(output.receipt for output in writer.outputs):
                raise BadDocument("A retry could not repeat this activity's output, so it cannot have a requestId.")
        except GdsError as error:
            raise error.at(writer.name, writer.line) from None


def _check_link(activity: Activity, link: Input, outputs: Mapping[str, Output]) -> None:
    if link.source not in outputs:
        error = BadDocument(f"No output is called '{link.source}'.", hint=nearest(link.source, outputs))
    elif outputs[link.source].format and not link.takes_rows:
        error = BadDocument(
            f"'{link.source}' is a stream of rows, and one value is needed here.",
            hint="An xslTransform can turn rows into text.",
        )
    else:
        return
    raise error.at(activity.name, link.line)


def _in_order(activities: list[Activity]) -> list[Activity]:
    producers = {output.name: index for index, activity in enumerate(activities) for output in activity.outputs}
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for index, activity in enumerate(activities):
        sorter.add(index, *(producers[link.source] for link in activity.links if link.source in producers))
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = [activities[index] for index in error.args[1]]
        path = " -> ".join(activity.name for activity in cycle)
        raise BadDocument(f"The links form a cycle: {path}.").at(cycle[0].name, cycle[0].line) from None
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heappush(ready, index)
        sorter.done(index := heappop(ready))
        ordered.append(activities[index])
    return ordered
