"""The perform language of one resource: its activities, and the schema that they add up to."""

import threading
from collections.abc import Iterable
from importlib.resources import files

from lxml import etree

from gds import markup
from gds.container.state import credentials
from gds.errors import BadDocument, nearest
from gds.markup import TYPES, XSLT, Element
from gds.perform.activity import Activity, Scope
from gds.perform.document import TRANSACTION_CONTROLS

_ROOT = "gridDataServicePerform"
_OLDER_NAMESPACES = (None, "http://ogsadai.org.uk/P2R2/schemas/gds")
_XSLT_VERSION, _XSI_TYPE = XSLT("version"), markup.XSI("type")
_CONTROLS = {
    _ROOT: ("documentation", "request", "execute", "terminate", *TRANSACTION_CONTROLS),
    "request": ("documentation", "parameter"),
}
_ACTIVITY = """
  <xsd:element name="{element}" substitutionGroup="dai:activity">
    <xsd:complexType><xsd:complexContent><xsd:extension base="dai:ActivityType">
      <xsd:sequence>{schema}</xsd:sequence>
    </xsd:extension></xsd:complexContent></xsd:complexType>
  </xsd:element>"""
_ROW_OUTPUT = '\n  <xsd:element name="{}" substitutionGroup="dai:rowOutput" type="dai:RowOutputType"/>'
_ROW_INPUT = '\n    <xsd:element name="{}" type="dai:RowInputType"/>'
_ROW_INPUTS = '\n  <xsd:group name="rowInput"><xsd:choice>{}\n  </xsd:choice></xsd:group>'


class Language:
    """The activities that one resource offers, and the schema of its documents."""

    def __init__(self, activities: Iterable[type[Activity]], scope: Scope) -> None:
        self._installed = {activity.element: activity for activity in activities}
        self._product = scope.resource.product.name
        self.activities = {
            name: activity for name, activity in self._installed.items() if activity.applies_to(scope.resource)
        }
        parts = [_ACTIVITY.format(element=name, schema=activity.schema) for name, activity in self.activities.items()]
        parts += [_ROW_OUTPUT.format(name) for name, row_format in scope.formats.items() if row_format.encode]
        row_inputs = (_ROW_INPUT.format(name) for name, row_format in scope.formats.items() if row_format.decode)
        parts.append(_ROW_INPUTS.format("".join(row_inputs)))
        frame = (files("gds_wsdl") / "perform.xsd").read_text("utf-8")
        self.schema_text = frame.replace("</xsd:schema>", "".join(parts) + "\n</xsd:schema>").encode()
        self._schema = etree.XMLSchema(etree.fromstring(self.schema_text))
        # The validator keeps one error log.
        self._validating = threading.Lock()

    def check(self, document: Element) -> None:
        """Bring a document of either dialect into one namespace, and validate it."""
        if etree.QName(document).namespace not in (TYPES, *_OLDER_NAMESPACES):
            raise BadDocument(
                f"{_ROOT} is in the unknown namespace '{etree.QName(document).namespace}'.",
                hint=f'Write xmlns="{TYPES}", or no namespace.',
                line=markup.line_of(document),
            )
        unify(document)
        for holder in (document, *markup.children(document, "request")):
            known = [*_CONTROLS[markup.local_name(holder)], *self.activities]
            for node in holder:
                if (name := markup.local_name(node)) not in known:
                    raise BadDocument(
                        f"This service has no activity '{name}'.",
                        hint=f"It does not apply to this kind of resource, {self._product}."
                        if name in self._installed
                        else nearest(name, known),
                        activity=node.get("name"),
                        line=markup.line_of(node),
                    )
        with self._validating:
            if self._schema.validate(document):
                return
            problem = self._schema.error_log[0]  # type: ignore[index]
        _, secret_words = credentials.hide_attributes(markup.serialise(document).decode())
        raise BadDocument(
            credentials.hide_words(problem.message.replace(TYPES(""), ""), secret_words),
            hint="The performDocumentSchema service data describes every element.",
            activity=self._activity_at(document, problem.line),
            line=problem.line,
        )

    def _activity_at(self, document: Element, line: int) -> str | None:
        spanning = [
            node.get("name")
            for node in document.iter(*map(TYPES, self.activities))
            if any(markup.line_of(part) == line for part in node.iter())
        ]
        return spanning[0] if len(spanning) == 1 else None


def unify(document: Element) -> None:
    """Bring a document of either dialect into one namespace."""
    waiting = [document]
    while waiting:
        node = waiting.pop()
        start, _, name = node.tag.rpartition("}")
        namespace, attributes = start[1:] or None, node.keys()
        # An inline stylesheet is left as it is, also one that is just a literal result element.
        if (namespace == TYPES or namespace in _OLDER_NAMESPACES) and _XSLT_VERSION not in attributes:
            if namespace != TYPES:
                node.tag = TYPES(name)
            # Axis writes xsi:type on nearly everything, with types that are not ours.
            if _XSI_TYPE in attributes:
                del node.attrib[_XSI_TYPE]
            if name != markup.VERBATIM:
                waiting += node
