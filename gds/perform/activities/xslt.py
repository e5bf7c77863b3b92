"""XSLT 1.0."""

from gds import markup
from gds.errors import BadDocument, GdsError
from gds.markup import Element
from gds.perform.activities.arguments import cut_out
from gds.perform.activity import Activity, Context, Input, Output, Scope
from gds.resources.sandbox.evaluation import Stylesheet


class XslTransform(Activity):
    """The activity that applies an XSLT stylesheet."""

    element = "xslTransform"
    processes = 1
    schema = """
        <xsd:choice minOccurs="2" maxOccurs="2">
          <xsd:element name="inputXSLT">
            <xsd:complexType mixed="true">
              <xsd:sequence><xsd:any minOccurs="0" processContents="skip"/></xsd:sequence>
              <xsd:attribute name="from" type="dai:NameType"/>
            </xsd:complexType>
          </xsd:element>
          <xsd:element name="inputXML" type="dai:InputType"/>
        </xsd:choice>
        <xsd:element name="output" type="dai:OutputType"/>"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        holder, document = markup.child(node, "inputXSLT"), markup.child(node, "inputXML")
        if holder is None or document is None:
            raise BadDocument("xslTransform needs one inputXSLT and one inputXML.")
        text = cut_out(holder)
        lines = tuple(markup.line_of(part) or 0 for root in holder.iterfind("*") for part in root.iter())
        inline = Stylesheet(text, lines) if text else None
        if bool(inline) == ("from" in holder.attrib):
            raise BadDocument("inputXSLT needs either a stylesheet or `from`.", line=markup.line_of(holder))
        if inline:
            try:
                scope.sandbox.check_stylesheet(inline)
            except GdsError as error:
                raise error.at(line=markup.line_of(holder)) from None
        self._stylesheet = inline or Input.of(holder)
        self._document = Input.of(document)
        self.inputs = tuple(link for link in (self._stylesheet, self._document) if isinstance(link, Input))
        self.outputs = (Output.of(node[-1]),)

    def run(self, context: Context) -> None:
        stylesheet = self._stylesheet
        if isinstance(stylesheet, Input):
            stylesheet = Stylesheet(context.read_whole(stylesheet))
        document = context.read(self._document)
        for chunk in self.scope.sandbox.transform(stylesheet, document, context.cancellation):
            context.write(self.outputs[0], chunk)
