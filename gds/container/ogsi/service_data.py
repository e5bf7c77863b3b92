"""Queries of service data, by names and by XPath.

Names match by their local part alone: common stubs lose the binding of a prefix inside an `xsd:any`.
"""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase

from lxml import etree

from gds import markup
from gds.errors import BadExpression, NotModifiable, TargetInvalid, nearest
from gds.markup import GDS, OGSI, SERVICE_DATA, Element, element
from gds.resources.sandbox.evaluation import Sandbox

# For each element's qualified name, a function from that name to its values.
ServiceData = dict[str, Callable[[str], Iterable[Element]]]

UPDATES = (OGSI("setByServiceDataNames"), OGSI("deleteByServiceDataNames"))


def values(found: Iterable[Element]) -> Element:
    return element(SERVICE_DATA("serviceDataValues"), *found)


def qnames(tag: str, names: Iterable[str]) -> list[Element]:
    holder = element(tag)
    for name in names:
        markup.add_qname(holder, tag, name)
    return list(holder)


def inputs(tag: str, expressions: Iterable[str]) -> list[Element]:
    """Values that say which expressions an operation takes."""
    return [element(tag, attributes={OGSI("inputElement"): name.text}) for name in qnames(tag, expressions)]


def by_names(data: ServiceData, query: Element) -> Element:
    tags = dict.fromkeys(_tag(data, name) for name in names_in(query))
    return values(value for tag in tags for value in data[tag](tag))


def by_xpath(data: ServiceData, query: Element, sandbox: Sandbox) -> Element:
    xpath, names = markup.texts(query, "XPath"), names_in(query)
    if len(xpath) != 1 or len(names) != 1:
        raise BadExpression("queryByServiceDataXPath needs one name and one XPath.")
    pattern = names[0].rpartition(":")[2]
    tags = [tag for tag in data if fnmatchcase(etree.QName(tag).localname, pattern)] or [_tag(data, pattern)]
    namespaces = {**markup.PREFIXES, **{prefix: uri for prefix, uri in query.nsmap.items() if prefix}}
    for declaration in markup.texts(query, "namespaces"):
        prefix, _, uri = declaration.removeprefix("xmlns:").partition("=")
        if not (prefix and uri):
            raise BadExpression(f"'{declaration}' declares no namespace.", hint="Write xmlns:PREFIX=URI.")
        namespaces[prefix] = uri.strip("'\"")
    searched = values(value for tag in tags for value in data[tag](tag))
    matches = sandbox.select(xpath[0], namespaces, searched)
    return element(GDS("XPathQueryResults"), *matches, attributes={"resultCount": len(matches)})


def update(data: ServiceData, change: Element) -> Element:
    """OGSI makes none of its elements modifiable, and ours all report what the service or its database holds."""
    deleting = markup.local_name(change) == "deleteByServiceDataNames"
    names = names_in(change) if deleting else [markup.local_name(value) for value in change]
    if tags := [etree.QName(_tag(data, name)).localname for name in names]:
        raise NotModifiable(
            f"Callers cannot change {', '.join(dict.fromkeys(tags))}.",
            hint="Use requestTerminationAfter or requestTerminationBefore." if "terminationTime" in tags else None,
        )
    return values([])


def names_in(query: Element) -> list[str]:
    """The standard's `name` children, or the shorthand of a `name` attribute."""
    return markup.texts(query, "name") + query.get("name", "").split()


def local_part(name: str) -> str:
    return name.rpartition("}")[2].rpartition(":")[2]


def _tag(data: Mapping[str, object], name: str) -> str:
    by_local_name = {local_part(tag): tag for tag in data}
    if (local := local_part(name)) not in by_local_name:
        raise TargetInvalid(f"This service has no service data '{local}'.", hint=nearest(local, by_local_name))
    return by_local_name[local]
