"""Property documents: what a data resource is, what can be asked of it, and what a factory request may configure."""

import re
from collections.abc import Mapping, Sequence
from typing import get_args

from gds import markup
from gds.markup import Element, add
from gds.services.wsdair.datasets import FORMATS
from gds.services.wsdair.expression import LANGUAGE
from gds.services.wsdair.faults import InvalidConfiguration, InvalidPortType
from gds.services.wsdair.items import Name, ResponseItem
from gds.services.wsdair.names import DAI, DAIR, add_address, root
from gds.services.wsdair.resources import DerivedResource
from gds.soap import lifetime

# Every resource that a factory makes is a copy that cannot change.
SETTINGS = {
    "Readable": "true",
    "Writeable": "false",
    "TransactionInitiation": "NotSupported",
    "TransactionIsolation": "NotSupported",
    "ChildSensitiveToParent": "Insensitive",
    "ParentSensitiveToChild": "Insensitive",
}
_MAX_DESCRIPTION = 4000
# By interface: the messages that give datasets, and its factory's message with the port type and configuration.
_DATASETS = {
    "SQLAccess": ("wsdair:SQLExecute", "wsdai:GenericQuery"),
    "SQLResponse": ("wsdair:GetSQLResponseItem", "wsdair:GetSQLRowset"),
    "SQLRowset": ("wsdair:GetTuples",),
}
_FACTORIES = {
    "SQLAccess": ("wsdair:SQLExecuteFactory", "wsdair:SQLResponsePT", "wsdai:ConfigurationDocument"),
    "SQLResponse": ("wsdair:GetSQLRowsetFactory", "wsdair:SQLRowsetPT", "wsdair:SQLRowsetConfigurationDocument"),
}


def description_in(request: Element, interface: str) -> str:
    """Refuse a port type or a setting that the new resource will not have."""
    port_type = re.split("[:}]", request.findtext("{*}PortTypeQName") or "")[-1].strip()
    if port_type not in ("", interface, f"{interface}PT"):
        raise InvalidPortType(f"This factory makes no '{port_type}'.", hint=f"Ask for wsdair:{interface}PT, or none.")
    description = ""
    documents = (node for node in request if markup.local_name(node).endswith("ConfigurationDocument"))
    for setting in (child for node in documents for child in node):
        name, text = markup.local_name(setting), "".join(map(str, setting.itertext())).strip()
        if name == "DataResourceDescription":
            description = text
        elif name == "AccessMode" and text in ("Forward", "Random"):
            continue
        elif name not in SETTINGS or {"1": "true", "0": "false"}.get(text, text) not in (SETTINGS[name], ""):
            hint = f"It is always {SETTINGS[name]}." if name in SETTINGS else "Leave it out."
            raise InvalidConfiguration(f"The new resource's {name} cannot be '{text}'.", hint=hint)
    if len(description) > _MAX_DESCRIPTION:
        raise InvalidConfiguration(f"The description is longer than {_MAX_DESCRIPTION} characters.")
    return description


def of_published(tag: str, name: str, description: str, may_write: bool) -> Element:
    document = _start_document(tag, name, "ExternallyManaged")
    _add_maps(document, "SQLAccess")
    for message in (*_DATASETS["SQLAccess"], _FACTORIES["SQLAccess"][0]):
        _add_all(add(document, DAI("LanguageMap")), {"MessageQName": message, "LanguageURI": LANGUAGE})
    _add_settings(document, description, Writeable=str(may_write).lower(), TransactionInitiation="Automatic")
    return document


def of_derived(tag: str, derived: DerivedResource) -> Element:
    document = _start_document(tag, derived.name, "ServiceManaged")
    add_address(document, derived.factory.handle, derived.facts.parent, DAI("ParentDataResource"))
    _add_maps(document, derived.facts.interface)
    _add_settings(document, derived.facts.description or f"It ends at {lifetime.format_time(derived.window.after)}.")
    return document


def add_items(document: Element, items: Sequence[ResponseItem]) -> None:
    for number, item in enumerate(items):
        entry = add(document, DAIR("SQLResponseItem"))
        add(entry, "SequenceNumber", str(number))
        add(entry, "Name", item.name)
    for name in get_args(Name):
        add(document, DAIR(f"NumberOfSQL{name}s"), str(sum(item.name == name for item in items)))


def add_rowset(document: Element, metadata: Element, row_count: int) -> None:
    add(document, DAIR("RowSchema"), metadata)
    add(document, DAIR("NoOfRows"), str(row_count))
    add(document, DAIR("AccessMode"), "Random")


def _start_document(tag: str, name: str, management: str) -> Element:
    _add_all(document := root(tag), {"DataResourceAbstractName": name, "DataResourceManagement": management})
    return document


def _add_maps(document: Element, interface: str) -> None:
    for message in _DATASETS[interface]:
        for uri in FORMATS:
            _add_all(add(document, DAI("DatasetMap")), {"MessageQName": message, "DatasetFormatURI": uri})
    if factory := _FACTORIES.get(interface):
        entry = add(document, DAI("ConfigurationMap"))
        names = ("MessageQName", "PortTypeQName", "ConfigurationDocumentQName")
        _add_all(entry, dict(zip(names, factory, strict=True)))
        _add_all(add(add(entry, "DefaultConfigurationDocument"), DAI("ConfigurationDocument")), SETTINGS)


def _add_settings(document: Element, description: str, **differences: str) -> None:
    _add_all(document, {"DataResourceDescription": description})
    for name, value in (SETTINGS | differences).items():
        add(document, DAI(name), value)
        if name == "Writeable":
            add(document, DAI("ConcurrentAccess"), "true")


def _add_all(parent: Element, values: Mapping[str, str]) -> None:
    for name, value in values.items():
        add(parent, DAI(name), value)
