"""Delivery by mail."""

from gds import markup
from gds.errors import AddressRefused
from gds.markup import Element
from gds.perform.activities.url import deliver
from gds.perform.activity import Activity, Context, Input, Scope
from gds.transport.base import Address, Target
from gds.transport.guard import Remotes
from gds.transport.mail_message import MailMessage
from gds.transport.smtp import Smtp


class DeliverToSmtp(Activity):
    """The activity that mails its input as an attachment."""

    element = "deliverToSMTP"
    schema = """
        <xsd:element name="fromLocal" type="dai:InputType"/>
        <xsd:element name="to" type="xsd:string" maxOccurs="100"/>
        <xsd:element name="from" type="xsd:string" minOccurs="0"/>
        <xsd:element name="subject" type="xsd:string"/>
        <xsd:element name="server" type="xsd:string" minOccurs="0"/>
        <xsd:element name="attachment" type="xsd:string" minOccurs="0"/>"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.inputs = (Input.of(node[0]),)
        texts = {markup.local_name(child): (child.text or "").strip() for child in node}
        recipients = tuple(dict.fromkeys(markup.texts(node, "to")))
        message = MailMessage(recipients, texts.get("from"), texts["subject"], texts.get("attachment", "data"))
        self._address, self._target = posting(message, scope.remotes, texts.get("server", "").lower())
        self.destination = f"mailto:{','.join(recipients)}"

    def run(self, context: Context) -> None:
        chunks = context.read_at_most(self.inputs[0], "mail_megabytes")
        deliver(chunks, self._target, self._address, self.scope, context)


def posting(message: MailMessage, remotes: Remotes, host: str = "") -> tuple[Address, Target]:
    """The server that may send the message, and the target that sends it there."""
    servers = [
        (address, smtp)
        for address in remotes.writable()
        if isinstance(smtp := remotes.transport(address), Smtp) and host in ("", address.host)
    ]
    if not servers:
        raise AddressRefused(
            f"This site sends no mail{f' through {host}' if host else ''}.",
            hint="The site's owner can list an smtp:// server under [remotes], with write = true.",
        )
    willing = (server for server in servers if all(map(server[1].allows, message.recipients)))
    address, chosen = next(willing, servers[0])
    return address, chosen.posting(message)
