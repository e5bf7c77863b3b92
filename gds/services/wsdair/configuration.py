"""What a factory request may ask of the resource that it makes."""

import re

from gds import markup
from gds.markup import Element
from gds.services.wsdair.faults import InvalidConfiguration, InvalidPortType

# Every resource that a factory makes is a copy that cannot change.
SETTINGS = {
    "Readable": "true",
    "Writeable": "false",
    "TransactionInitiation": "NotSupported",
    "TransactionIsolation": "NotSupported",
    "ChildSensitiveToParent": "Insensitive",
    "ParentSensitiveToChild": "Insensitive",
}
_LONGEST_DESCRIPTION = 4000


def description_in(request: Element, interface: str) -> str:
    """Refuse a port type or a setting that the new resource will not have."""
    port_type = re.split("[:}]", request.findtext("{*}PortTypeQName") or "")[-1].strip()
    if port_type not in ("", interface, f"{interface}PT"):
        raise InvalidPortType(f"This factory makes no '{port_type}'.", hint=f"Ask for wsdair:{interface}PT, or none.")
    description = ""
    for setting in (it for node in request if markup.local_name(node).endswith("ConfigurationDocument") for it in node):
        name, text = markup.local_name(setting), "".join(map(str, setting.itertext())).strip()
        if name == "DataResourceDescription":
            description = text
        elif name == "AccessMode" and text in ("Forward", "Random"):
            continue
        elif name not in SETTINGS or {"1": "true", "0": "false"}.get(text, text) not in (SETTINGS[name], ""):
            hint = f"It is always {SETTINGS[name]}." if name in SETTINGS else "Leave it out."
            raise InvalidConfiguration(f"The new resource's {name} cannot be '{text}'.", hint=hint)
    if len(description) > _LONGEST_DESCRIPTION:
        raise InvalidConfiguration(f"The description is longer than {_LONGEST_DESCRIPTION} characters.")
    return description
