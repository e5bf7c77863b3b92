"""What a valid perform document asks for: requests to store, one to terminate, and one to run; or a transaction."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial

from gds import markup
from gds.errors import BadDocument, nearest
from gds.markup import XSI, Element, children

TRANSACTION_CONTROLS = ("beginTransaction", "commitTransaction", "rollbackTransaction")
_CONTROLS = ("documentation", "request", "execute", "terminate", "parameter", *TRANSACTION_CONTROLS)


@dataclass(frozen=True)
class Request:
    """Activities to run together. `values` are the parameters, by every name that a link may use."""

    names: tuple[str, ...]
    activities: list[Element]
    values: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PerformDocument:
    """What one perform document asks for."""

    to_store: dict[str, Element]
    to_terminate: list[str]
    to_run: Request | None
    request_id: str | None = None
    # One of TRANSACTION_CONTROLS, which has its document to itself.
    control: str | None = None
    request_number: int = 0
    # Of beginTransaction.
    read_only: bool = False
    # Whether it holds only documentation, and so only says that the caller is still there.
    is_keep_alive: bool = False


# What a document of nothing but activities asks for, beside their plan.
PLAIN_REQUEST = PerformDocument({}, [], None)


def find(operation: Element) -> Element:
    """The document in a `perform` element. Generated stubs may wrap it in one more."""
    found = [node for node in operation if markup.local_name(node) == "gridDataServicePerform"]
    found = found or operation.findall("*/{*}gridDataServicePerform")
    if len(found) != 1:
        raise BadDocument(
            f"The perform operation must hold one gridDataServicePerform element, not {len(found)}.",
            line=markup.line_of(operation),
        )
    return found[0]


def count_activities(root: Element) -> int:
    return sum(len(_activities(holder)) for holder in (root, *children(root, "request")))


def read(root: Element, stored: Mapping[str, Element]) -> PerformDocument:
    tags = [markup.local_name(node) for node in root if markup.local_name(node) != "documentation"]
    if "requestNumber" in root.attrib and "requestId" not in root.attrib:
        raise BadDocument("A requestNumber needs a requestId.", line=markup.line_of(root))
    numbered = partial(
        PerformDocument, request_id=root.get("requestId"), request_number=int(root.get("requestNumber", 0))
    )
    if control := next((name for name in tags if name in TRANSACTION_CONTROLS), None):
        if len(tags) > 1 or "requestId" in root.attrib:
            raise BadDocument(f"{control} must be alone in its document.", line=markup.line_of(root))
        read_only = any(markup.is_true(child, "readOnly") for child in children(root, control))
        return PerformDocument({}, [], None, control=control, read_only=read_only)
    if len(root) and not tags:
        return PerformDocument({}, [], None, is_keep_alive=True)
    to_store = {request.get("name", ""): request for request in children(root, "request")}
    executes = list(children(root, "execute"))
    at_once = [] if executes else [request for request in to_store.values() if _runs_at_once(request)]
    inline = _activities(root)
    if (count := len(executes) + len(at_once) + bool(inline)) > 1:
        raise BadDocument(
            f"The document would run {count} requests, and a session runs one at a time.",
            hint='Put the activities in one request, or store the others with run="false".',
        )
    to_terminate = [node.get("requestName", "") for node in children(root, "terminate")]
    if not (count or to_store or to_terminate):
        raise BadDocument("The document asks for nothing.", line=markup.line_of(root))
    if not executes:
        to_run = outline(at_once[0]) if at_once else Request((), inline) if inline else None
        return numbered(to_store, to_terminate, to_run)
    name = executes[0].get("requestName", "")
    if (request := to_store[name] if name in to_store else stored.get(name)) is None:
        hint = nearest(name, [*stored, *to_store])
        raise BadDocument(f"No request called '{name}' is stored.", hint=hint, line=markup.line_of(executes[0]))
    return numbered(to_store, to_terminate, _executed(request, executes[0]))


def outline(request: Element) -> Request:
    """A request with empty parameters, which is enough to check it."""
    values = {name: "" for parameter in children(request, "parameter") for name in _names(parameter)}
    return Request((request.get("name", ""),), _activities(request), values)


def without_lines(request: Element) -> Element:
    """A stored request's lines are not those of any message that its caller has seen."""
    for node in request.iter():
        node.sourceline = 0  # type: ignore[assignment]
    return request


def _runs_at_once(request: Element) -> bool:
    return markup.child(request, "parameter") is None and request.get("run", "").strip() not in ("false", "0")


def _activities(holder: Element) -> list[Element]:
    return [node for node in holder if markup.local_name(node) not in _CONTROLS]


def _names(parameter: Element) -> list[str]:
    return [name for node in parameter.iter() if (name := node.get("name"))]


def _executed(request: Element, execute: Element) -> Request:
    line = markup.line_of(execute)
    declared = {parameter.get("name", ""): parameter for parameter in children(request, "parameter")}
    given = {node.get("name", ""): node for node in children(execute, "withParameter")}
    for name in given.keys() - declared.keys():
        raise BadDocument(f"The request has no parameter '{name}'.", hint=nearest(name, declared), line=line)
    values: dict[str, str] = {}
    for name, parameter in declared.items():
        if name in given and markup.is_true(given[name], XSI("nil")):
            request = _with_null(request, _names(parameter), line)
            continue
        value = given[name].text or "" if name in given else parameter.findtext("{*}value") or None
        if value is None:
            raise BadDocument(f"The parameter '{name}' has no value.", hint="Add a withParameter.", line=line)
        values |= dict.fromkeys(_names(parameter), value)
    names = tuple(filter(None, (request.get("name"), execute.get("name"))))
    return Request(names, _activities(request), values)


def _with_null(request: Element, names: list[str], line: int | None) -> Element:
    """A copy in which each sqlParameter that reads the parameter with those names is NULL."""
    request = deepcopy(request)
    for node in (part for activity in _activities(request) for part in activity.iter() if part.get("from") in names):
        if markup.local_name(node) != "sqlParameter":
            raise BadDocument(f"The parameter '{names[0]}' is NULL, which only a sqlParameter can take.", line=line)
        del node.attrib["from"]
        node.set(XSI("nil"), "true")
    return request
