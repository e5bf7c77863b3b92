"""A grid-mapfile: one line for each certificate's subject, with the user that it stands for."""

import re
from pathlib import Path

from cryptography import x509

from gds.core.settings import check_user_name
from gds.errors import BadSetting

_LINE = re.compile(r'(?:"(?P<quoted>(?:[^"\\]|\\.)+)"|(?P<bare>\S+))\s+(?P<name>[^\s,]+)(?:,\S*)?\s*(?:#.*)?')
_EMAIL = x509.NameOID.EMAIL_ADDRESS
_MORE_NAMES = {"emailAddress": _EMAIL, "Email": _EMAIL, "E": _EMAIL, "serialNumber": x509.NameOID.SERIAL_NUMBER}
_MORE_NAMES |= {"SN": x509.NameOID.SURNAME, "GN": x509.NameOID.GIVEN_NAME, "title": x509.NameOID.TITLE}


def read(path: Path) -> dict[str, str]:
    """Users by subject. As in Globus, a subject's first line and a line's first name count."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise BadSetting(f"server.grid_mapfile: cannot read {path} as UTF-8: {error}.") from None
    found: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        try:
            if not (parts := _LINE.fullmatch(line)):
                raise ValueError('write it as "/O=Grid/CN=Full Name" user')
            written = (parts["quoted"] or parts["bare"]).replace('\\"', '"')
            found.setdefault(normalise_subject(written), check_user_name(parts["name"]))
        except ValueError as error:
            # For most malformed names, x509 raises an error without a message.
            problem = str(error) or "the subject is malformed"
            raise BadSetting(f"server.grid_mapfile: {path}, line {number}: {problem}.") from None
    return found


def normalise_subject(text: str) -> str:
    """One spelling for a name in OpenSSL's form, `/O=Grid/CN=Ann`, or in RFC 4514's, `CN=Ann,O=Grid`."""
    if text.startswith("/"):
        spelled = re.sub(rb"\\x([0-9A-Fa-f]{2})", lambda hex_: bytes.fromhex(hex_[1].decode()), text.encode()).decode()
        pairs = (part.partition("=") for part in reversed(re.split(r"/(?=\w+=)", spelled)[1:]))
        text = ",".join(f"{key}=" + "".join(f"\\{byte:02x}" for byte in value.encode()) for key, _, value in pairs)
    if not text:
        raise ValueError("the subject has no attributes")
    return x509.Name.from_rfc4514_string(text, _MORE_NAMES).rfc4514_string()
