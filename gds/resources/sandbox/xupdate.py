"""XML:DB XUpdate: the instructions of one `modifications` element, applied in order to each document."""

import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, cast

from lxml import etree

from gds.errors import BadExpression, BadInput, nearest
from gds.markup import parse_strictly
from gds.resources.sandbox import xupdate_content as content
from gds.resources.sandbox.document import StoredDocument
from gds.resources.sandbox.xpath import XPathExpression, kind_of, string_of
from gds.resources.sandbox.xupdate_content import XUPDATE, Attribute, Item, Name, instruction_of

# Each instruction's attributes. A `?` marks one that may be left out.
_COMMANDS = {
    "insert-before": "select",
    "insert-after": "select",
    "append": "select child?",
    "update": "select",
    "remove": "select",
    "rename": "select namespace?",
    "variable": "name select",
    "if": "test",
}
_CONSTRUCTORS = {
    "element": "name namespace?",
    "attribute": "name namespace?",
    "text": "",
    "cdata": "",
    "comment": "",
    "processing-instruction": "name",
    "value-of": "select",
}
_EXPRESSIONS = {"select": "{}", "test": "boolean({})", "child": "$gds-parent/*[{}]"}


class Modifications:
    """A parsed XUpdate. Making one checks its grammar and evaluates nothing, so it is safe outside the sandbox."""

    def __init__(self, text: bytes, variables: Mapping[str, str], *, only_check: bool = False) -> None:
        """A compiled expression takes a thousand times its text, so `only_check` keeps none."""
        self._only_check = only_check
        parser = etree.XMLParser(remove_comments=True, remove_pis=True, resolve_entities=False)
        try:
            self.root = cast(Any, parse_strictly(text, parser))
        except etree.XMLSyntaxError as error:
            raise BadExpression(f"The XUpdate is not well-formed XML: {error.msg}.") from None
        if self.root.tag != f"{XUPDATE}modifications" or self.root.getroottree().docinfo.doctype:
            raise BadExpression(f"XUpdate is one `modifications` in the namespace {XUPDATE[1:-1]}, with no DOCTYPE.")
        self.variables = variables
        self.expressions: dict[tuple[Any, str], XPathExpression] = {}
        self._check(self.root, _COMMANDS)

    def answer(self, _: object, document: StoredDocument) -> Iterator[bytes]:
        if count := _Edit(self, document).run(self.root):
            yield from (str(count).encode(), document.written().encode())

    def _check(self, holder: Any, known: Mapping[str, str]) -> None:
        if known is _COMMANDS and any(text.strip() for text in holder.xpath("text()")):
            raise BadExpression(f"xupdate:{instruction_of(holder)} holds only instructions, and no text.")
        for node in holder:
            name = instruction_of(node)
            if name and name in known:
                self._check_attributes(node, known[name].split())
            elif name or known is _COMMANDS:
                raise BadExpression(f"'{node.tag}' has no place there in XUpdate.", hint=nearest(name or "", known))
            if name in ("remove", "variable", "value-of") and (len(node) or (node.text or "").strip()):
                raise BadExpression(f"xupdate:{name} takes no content.")
            self._check(node, _COMMANDS if name == "if" else _CONSTRUCTORS)

    def _check_attributes(self, node: Any, listed: list[str]) -> None:
        given = {name for name in node.attrib if not name.startswith("{")}
        required = {entry for entry in listed if not entry.endswith("?")}
        if not required <= given <= {entry.rstrip("?") for entry in listed}:
            wanted = ", ".join(listed).replace("?", " (optional)") or "none"
            raise BadExpression(f"xupdate:{instruction_of(node)} takes these attributes: {wanted}.")
        for name in given & _EXPRESSIONS.keys():
            XPathExpression(node.get(name), node.nsmap)
            if not self._only_check:
                self.expressions[node, name] = XPathExpression(_EXPRESSIONS[name].format(node.get(name)), node.nsmap)


class _Edit:
    """One document's changes. New nodes are marked in the tree, and come in when it is written and read again."""

    def __init__(self, modifications: Modifications, document: StoredDocument) -> None:
        self._expressions = modifications.expressions
        self._document = document
        self._variables: dict[str, Any] = dict(modifications.variables)
        self._copies: dict[str, list[Item]] = {}
        self._mark = f"gds-{secrets.token_hex(16)}"
        self._marked: list[str] = []

    def run(self, holder: Any) -> int:
        count = 0
        for command in holder:
            if (name := instruction_of(command)) == "if":
                count += self.run(command) if self._evaluate(command, "test") else 0
            elif name == "variable":
                self._bind(command.get("name"), self._evaluate(command))
            else:
                count += self._modify(str(name), command)
        return count

    def _evaluate(self, node: Any, attribute: str = "select", **more: Any) -> Any:
        return self._expressions[node, attribute](self._document.tree, self._variables | more)

    def _bind(self, name: str, value: Any) -> None:
        self._copies[name] = content.copies(value)
        if isinstance(value, list) and value:
            # The variable keeps this tree as it is, and the changes go on in another.
            value = [node if etree.iselement(node) else _text_element(string_of(node)) for node in value]
            self._document.reread(self._document.written())
        self._variables[name] = value

    def _value_of(self, node: Any) -> list[Item]:
        if (variable := re.fullmatch(r"\s*\$(\S+)\s*", node.get("select"))) and variable[1] in self._copies:
            return self._copies[variable[1]]
        return content.copies(self._evaluate(node))

    def _modify(self, name: str, command: Any) -> int:
        targets = self._evaluate(command)
        if not isinstance(targets, list):
            raise BadExpression(f"xupdate:{name} must select nodes, and '{command.get('select')}' does not.")
        if not targets:
            return 0
        items = list(content.build(command, self._value_of))
        attributes = [item for item in items if isinstance(item, Attribute)]
        if name == "update":
            items, attributes = [item.value if isinstance(item, Attribute) else item for item in items], []
        written = cache(lambda scope: content.write(items, dict(scope)))
        tops = {None, *self._document.tree.xpath("/node()")}
        if any(_top_of(target) not in tops for target in targets):
            raise BadExpression(f"A variable holds a copy, so xupdate:{name} cannot change '{command.get('select')}'.")
        # To lxml a text is part of a neighbour, so texts go before any neighbour is changed.
        for target in sorted(targets, key=etree.iselement):
            kind = kind_of(target)
            if kind in ("document", "namespace"):
                raise BadExpression(f"xupdate:{name} cannot change a {kind} node.")
            if name == "remove":
                _remove(target)
            elif name == "rename":
                _rename(target, command, content.text_of(items))
            elif name == "update" and kind != "element":
                _set_value(target, content.text_of(items))
            else:
                parent, mark = self._insert_mark(name, command, target)
                if attributes and (name != "append" or parent is None):
                    raise BadExpression(f"xupdate:{name} cannot add an attribute. Use xupdate:append.")
                for attribute in attributes:
                    parent.set(_tag_of(attribute.name), attribute.value)
                mark.text = str(len(self._marked))
                self._marked.append(written(frozenset(() if parent is None else parent.nsmap.items())))
        self._fill_marks()
        return len(targets)

    def _insert_mark(self, name: str, command: Any, target: Any) -> tuple[Any, Any]:
        """Put a mark where the content goes. Returns its parent and the mark."""
        mark, kind = etree.PI(self._mark), kind_of(target)
        if kind == "attribute" or (name in ("append", "update") and kind != "element"):
            raise BadExpression(f"xupdate:{name} cannot put nodes at a node of the kind '{kind}'.")
        if name == "update":
            target.text, target[:] = None, [mark]
        elif name == "append":
            self._append(command, target, mark)
        elif kind == "text":
            # A node goes in after the text, and takes the text with it to stand before.
            owner = target.getparent()
            owner.insert(0, mark) if target.is_text else _add_after_tail(owner, mark)
            if name == "insert-before":
                mark.tail = str(target)
                _set_value(target, "")
        elif name == "insert-before":
            target.addprevious(mark)
        else:
            tail, target.tail = target.tail, None
            target.addnext(mark)
            mark.tail = tail
        return mark.getparent(), mark

    def _append(self, command: Any, parent: Any, mark: Any) -> None:
        parent.append(mark)
        if "child" in command.attrib:
            # The position counts the new element too, so last() is the end.
            newcomer = etree.SubElement(parent, "new")
            found = self._evaluate(command, "child", **{"gds-parent": parent})
            if not found:
                raise BadExpression(f"xupdate:append has no position '{command.get('child')}' among the elements.")
            found[0].addprevious(mark)
            parent.remove(newcomer)

    def _fill_marks(self) -> None:
        if self._marked:
            text = re.sub(rf"<\?{self._mark} (\d+)\?>", lambda pi: self._marked[int(pi[1])], self._document.written())
            self._marked.clear()
            try:
                self._document.reread(text)
            except BadInput as error:
                raise BadExpression(f"after the update, {error.message}") from error.__cause__


def _top_of(node: Any) -> Any:
    if kind_of(node) in ("attribute", "text"):
        node = node.getparent()
    return [node, *node.iterancestors()][-1] if etree.iselement(node) else None


def _text_element(text: str) -> Any:
    """lxml takes only elements in a variable's node set, so one stands in for an attribute or a text."""
    (node := etree.Element("value")).text = text
    return node


def _add_after_tail(node: Any, mark: Any) -> None:
    following = node.getnext()
    node.getparent().append(mark) if following is None else following.addprevious(mark)


def _tag_of(name: Name) -> str:
    if name.prefix:
        # lxml uses this prefix if it has to declare the namespace. It keeps `ns0` and the like for itself.
        with suppress(ValueError):
            etree.register_namespace(name.prefix, name.uri)
    return name.tag


def _set_value(node: Any, text: str) -> None:
    match kind_of(node):
        case "attribute":
            node.getparent().set(node.attrname, text)
        case "text":
            setattr(node.getparent(), "text" if node.is_text else "tail", text or None)
        case kind:
            parts = (etree.Comment, text) if kind == "comment" else (etree.PI, node.target, text)
            content.comment_or_instruction(*parts)
            node.text = text


def _remove(node: Any) -> None:
    kind, parent = kind_of(node), node.getparent()
    if kind == "attribute":
        del parent.attrib[node.attrname]
    elif kind == "text":
        _set_value(node, "")
    elif parent is not None:
        if node.tail and (previous := node.getprevious()) is not None:
            previous.tail = (previous.tail or "") + node.tail
        elif node.tail:
            parent.text = (parent.text or "") + node.tail
        parent.remove(node)
    elif kind == "element":
        raise BadExpression("xupdate:remove cannot remove the root element. Use removeResource.")
    else:
        etree.Element("removed").append(node)


def _rename(node: Any, command: Any, text: str) -> None:
    """A name without a prefix leaves the node in its namespace."""
    if (kind := kind_of(node)) not in ("element", "attribute"):
        raise BadExpression(f"xupdate:rename cannot rename a node of the kind '{kind}'.")
    old = node.tag if kind == "element" else node.attrname
    name = content.name_in(command, text, etree.QName(old).namespace or "")
    if kind == "element":
        if not name.uri and node.nsmap.get(None):
            raise BadExpression("xupdate:rename cannot take an element out of a default namespace.")
        node.tag = _tag_of(name)
    elif name.tag != old:
        attributes = node.getparent().attrib
        if name.tag in attributes:
            raise BadExpression(f"xupdate:rename would overwrite the attribute '{name}'.")
        attributes[_tag_of(name)] = attributes.pop(old)
