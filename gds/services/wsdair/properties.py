"""Property documents: what a data resource is, and what can be asked of it."""

from collections.abc import Mapping, Sequence
from typing import get_args

from gds.markup import Element, add
from gds.services.wsdair import configuration
from gds.services.wsdair.datasets import FORMATS
from gds.services.wsdair.derived_resources import DerivedResource
from gds.services.wsdair.expression import LANGUAGE
from gds.services.wsdair.items import Name, ResponseItem
from gds.services.wsdair.names import DAI, DAIR, add_address, root
from gds.soap import lifetime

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


def of_published(tag: str, name: str, description: str, may_write: bool) -> Element:
    document = _begun(tag, name, "ExternallyManaged")
    _add_maps(document, "SQLAccess")
    for message in (*_DATASETS["SQLAccess"], _FACTORIES["SQLAccess"][0]):
        _add_all(add(document, DAI("LanguageMap")), {"MessageQName": message, "LanguageURI": LANGUAGE})
    _add_settings(document, description, Writeable=str(may_write).lower(), TransactionInitiation="Automatic")
    return document


def of_made(tag: str, made: DerivedResource) -> Element:
    document = _begun(tag, made.name, "ServiceManaged")
    add_address(document, made.factory.handle, made.facts.parent, DAI("ParentDataResource"))
    _add_maps(document, made.facts.interface)
    _add_settings(document, made.facts.description or f"It ends at {lifetime.spell(made.window.after)}.")
    return document


def add_items(document: Element, items: Sequence[ResponseItem]) -> None:
    for number, item in enumerate(items):
        entry = add(document, DAIR("SQLResponseItem"))
        add(entry, "SequenceNumber", str(number))
        add(entry, "Name", item.name)
    for name in get_args(Name):
        add(document, DAIR(f"NumberOfSQL{name}s"), str(sum(it.name == name for it in items)))


def add_rowset(document: Element, metadata: Element, row_count: int) -> None:
    add(document, DAIR("RowSchema"), metadata)
    add(document, DAIR("NoOfRows"), str(row_count))
    add(document, DAIR("AccessMode"), "Random")


def _begun(tag: str, name: str, management: str) -> Element:
    _add_all(document := root(tag), {"DataResourceAbstractName": name, "DataResourceManagement": management})
    return document


def _add_maps(document: Element, interface: str) -> None:
    for message in _DATASETS[interface]:
        for uri in FORMATS:
            _add_all(add(document, DAI("DatasetMap")), {"MessageQName": message, "DatasetFormatURI": uri})
    if factory := _FACTORIES.get(interface):
        entry = add(document, DAI("ConfigurationMap"))
        _add_all(
            entry, dict(zip(("MessageQName", "PortTypeQName", "ConfigurationDocumentQName"), factory, strict=True))
        )
        _add_all(add(add(entry, "DefaultConfigurationDocument"), DAI("ConfigurationDocument")), configuration.SETTINGS)


def _add_settings(document: Element, description: str, **differences: str) -> None:
    _add_all(document, {"DataResourceDescription": description})
    for name, value in (configuration.SETTINGS | differences).items():
        add(document, DAI(name), value)
        if name == "Writeable":
            add(document, DAI("ConcurrentAccess"), "true")


def _add_all(parent: Element, values: Mapping[str, str]) -> None:
    for name, value in values.items():
        add(parent, DAI(name), value)
