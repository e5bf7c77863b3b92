"""Finds callers' secrets in text: tokens, passwords, and the logins and signatures of URLs."""

import html
import re

HIDDEN = "(hidden)"
ADDRESS = re.compile(r"""(?:://|/ogsa/services/)[^\s<>"]*""")

_SHORT = 1 << 16
_SECRET_ATTRIBUTES = ("token", "password")
# lxml escapes every bracket that is not a tag's, and every quote within an attribute.
_TAG_WITH_A_SECRET = re.compile(f'<(?=[^<>]*?(?:{"|".join(_SECRET_ATTRIBUTES)})=")[^<>]*+>', re.IGNORECASE)
_ATTRIBUTE = re.compile(r' ([^ =]++)="([^"]*+)"')
_OUR_TOKEN = re.compile(r"gds_[0-9a-f]{48}")
_LOGIN = re.compile(r"\A://[^/?#]*@")
_ARGUMENT = re.compile(r"([?&;][\w.%-]*+=)[^&#']*")
_SECRET_ARGUMENT = re.compile("token|sig|key|pass|secret|credential|auth", re.IGNORECASE)


def has_secret(text: str) -> bool:
    return hide_in_text(hide_attributes(text)[0]) != text


def hide_in_text(text: str) -> str:
    """This service's tokens, and the secret parts of URLs."""
    return ADDRESS.sub(_hide_in_address, _OUR_TOKEN.sub(HIDDEN, text))


def hide_attributes(xml: str) -> tuple[str, list[str]]:
    """XML that lxml wrote, without the values of its secret attributes; and the words of those values."""
    words: list[str] = []
    # Far quicker than the search below, but it copies the text.
    if len(xml) < _SHORT and not any(map(xml.casefold().__contains__, _SECRET_ATTRIBUTES)):
        return xml, words

    def attribute(found: re.Match[str]) -> str:
        if not found[1].lower().endswith(_SECRET_ATTRIBUTES):
            return found[0]
        words.extend(html.unescape(found[2]).split())
        return f' {found[1]}="{HIDDEN}"'

    return _TAG_WITH_A_SECRET.sub(lambda tag: _ATTRIBUTE.sub(attribute, tag[0]), xml), words


def hide_words(message: str, words: list[str]) -> str:
    """For a message that may quote a secret attribute."""
    for word in words[:100]:
        message = message.replace(word, HIDDEN)[:4000]
    return message


def _hide_in_address(found: re.Match[str]) -> str:
    if "@" not in (address := found[0]) and "=" not in address:
        return address
    address = _LOGIN.sub(f"://{HIDDEN}@", address)
    return _ARGUMENT.sub(
        lambda argument: argument[1] + HIDDEN if _SECRET_ARGUMENT.search(argument[1]) else argument[0], address
    )
