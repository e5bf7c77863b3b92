"""Finds the recipient that a propagation's rules name, without connecting to it."""

from urllib.parse import unquote, urlsplit

from gds.container.jobs.context import JobContext
from gds.container.jobs.rules import JobRules
from gds.errors import AddressRefused, BadMessage
from gds.services.distribution.delivery import Recipient
from gds.services.distribution.recipients.consumption import ConsumptionRecipient
from gds.services.distribution.recipients.files import DeliveryFile, MailRecipient, UrlRecipient
from gds.services.distribution.recipients.table import TableRecipient
from gds.soap import addresses

# The schemes of each protocol. `service` stands for a grid service's handle.
_PROTOCOLS = {
    "SMTP": ("mailto",),
    "FTP": ("ftp", "gsiftp"),
    "GridFTP": ("gsiftp", "ftp"),
    "GSIFTP": ("gsiftp",),
    "SFTP": ("sftp",),
    "S3": ("s3",),
    "file": ("file",),
    "HTTP": ("http", "https", "service"),
    "HTTPS": ("https", "service"),
    "SOAP": ("service",),
}


def recipient_for(
    rules: JobRules, context: JobContext, *, has_changes: bool = False, recurs: bool = False
) -> Recipient:
    """It raises all the refusals that need no connection. The keywords say what is known of the subscription."""
    address = rules.required("recipient")
    scheme = _scheme_of(address)
    if rules.text("protocol") and scheme not in _PROTOCOLS[protocol := rules.choice("protocol", _PROTOCOLS, "")]:
        raise BadMessage(
            f"The recipient is no address for {protocol}.", hint="Leave the protocol out: the address tells it."
        )
    content = DeliveryFile.of(rules, unquote(urlsplit(address).path) if scheme not in ("mailto", "service") else "")
    if scheme == "service" and _names_below(addresses.factory(""), address) == 1:
        if content.is_status:
            raise BadMessage("A table takes rows, not a status.", hint="Send the status to a consumption.")
        if recurs and not has_changes and not rules.text("mode"):
            raise BadMessage(
                "The subscription would send all of its rows again and again, so the table needs a mode.",
                hint="Give the propagation the mode replace for a copy, upsert, or append for a history. "
                "Or subscribe to the changes.",
                subject="mode",
            )
        return TableRecipient.at(address.rstrip("/"), rules, context, has_changes)
    for name in ("table", "mode"):
        if name in rules:
            raise BadMessage(f"Only a propagation to a factory has a {name}.", hint="Leave it out.")
    if scheme == "mailto":
        return MailRecipient.to(address, content, context)
    if scheme != "service":
        recipient = UrlRecipient(address, content)
        recipient.locate("delivery", has_changes, context)
        return recipient
    if _names_below(addresses.distribution(""), address) == 2:
        return ConsumptionRecipient.at(address.rstrip("/"), content.is_status, context)
    raise AddressRefused("Of grid services, only a factory or a consumption can be a recipient.")


def _scheme_of(address: str) -> str:
    try:
        parts = urlsplit(address)
    except ValueError:
        raise AddressRefused("The recipient's URL is malformed.") from None
    if parts.scheme in ("http", "https") and f"{addresses.SERVICES}/" in parts.path:
        return "service"
    if not parts.scheme and "@" not in address:
        raise AddressRefused(
            f"'{address[:200]}' is no recipient.", hint="Give a URL, a mail address, a factory or a consumption's id."
        )
    return parts.scheme or "mailto"


def _names_below(folder: str, address: str) -> int:
    below = address.partition(folder)[2].rstrip("/")
    return len(below.split("/")) if below and addresses.REGISTRY not in address else 0
