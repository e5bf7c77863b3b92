"""What a link reads, as its `content` element names it: some rows in one format, or a file or a folder."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from gds import markup
from gds.builder import templates
from gds.builder.values import Untyped
from gds.core.files import FileInfo, FilePath
from gds.core.threads import Steps, without_pauses
from gds.errors import BadMessage, nearest
from gds.markup import Element
from gds.perform.activities import sql_parameters
from gds.resources import relational
from gds.resources.tree.base import format_path, parse_path
from gds.resources.tree.store import TreeResource
from gds.server.data.file_access import FileAccess, absent
from gds.server.data.rows import rows_response
from gds.server.data.selections import PublishedRequest, Query, Selection, WholeTable
from gds.server.routes import Response
from gds.services.session.sessionless import ResourceAccess

# Mail programs end a link at other characters.
_NOT_IN_A_NAME = re.compile(r"[^\w.-]+")
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Description:
    """How a link is listed, and the last part of its address."""

    kind: str
    reads: str
    name: str


@dataclass(frozen=True)
class SharedRows:
    """A query, a table or a published request, in one format."""

    selection: Selection
    suffix: str
    as_text: str | None

    def response(self, access: ResourceAccess, *, is_head: bool) -> Steps[Response]:
        return rows_response(access, self.selection, self.suffix, self.as_text, is_head=is_head)

    def check(self, access: ResourceAccess, name: str | None) -> Description:
        """Refuse what can be seen to fail without reading any rows."""
        without_pauses(self.response(access, is_head=True))
        selection, title = self.selection, self.selection.title(access)
        stem = _NOT_IN_A_NAME.sub("_", (name or title).removesuffix(f".{self.suffix}"))[:_LONGEST_NAME]
        name = f"{stem.strip('.') or 'rows'}.{self.suffix}"
        if isinstance(selection, Query):
            if "sqlEstimate" in access.engine.language.activities:
                access.call(templates.estimate(selection.sql, selection.parameters, in_reply=True))
            values = f" -- with {', '.join(map(repr, selection.parameters))}" if selection.parameters else ""
            return Description("query", selection.sql + values, name)
        if isinstance(selection, PublishedRequest):
            values = ", ".join(f"{key}={value!r}" for key, value in selection.values.items())
            return Description("request", f"{title}({values})", name)
        return Description("table", title, name)


@dataclass(frozen=True)
class SharedPath:
    """A file, or a folder with all below it."""

    path: FilePath

    def check(self, access: ResourceAccess, name: str | None) -> Description:
        if not isinstance(access.scope.resource, TreeResource):
            raise BadMessage(f"'{access.name}' has no files.", hint="Share a table or a query of it.")
        if name is not None:
            raise BadMessage("A link to a file or a folder has that one's own name.")
        if not (entry := FileAccess(access).stat(self.path).get(self.path)):
            raise absent(self.path)
        kind, name = "folder" if entry.is_folder else "file", (access.name, *self.path)[-1]
        return Description(kind, format_path(self.path) + "/" * entry.is_folder, name)


@dataclass(frozen=True)
class SharedFiles(FileAccess):
    """The files that a link reaches. A link to a file reaches none if a folder has taken its name, and the reverse."""

    is_folder: bool = False

    def stat(self, *paths: FilePath) -> dict[FilePath, FileInfo]:
        found = super().stat(*paths).items()
        return {path: entry for path, entry in found if path or entry.is_folder == self.is_folder}


def content_in(content: Element) -> SharedRows | SharedPath:
    kinds = {"sql", "table", "request", "path"} & set(map(markup.local_name, content))
    if len(kinds) != 1:
        raise BadMessage("A link reads one thing.", hint="Give exactly one of sql, table, request and path.")
    (kind,) = kinds
    options = [] if kind == "path" else ["format", "asText", *(["parameter"] * (kind != "table"))]
    check_children(content, [kind, *options], f"A link to a {'query' if kind == 'sql' else kind}")
    if any(map(len, content)):
        raise BadMessage("A link's content has an element within its text.", hint="Write < as &lt;.")
    texts = [_text_of(node) for node in markup.children(content, kind)]
    if kind == "path":
        # A script's unset variable must not share the whole resource.
        if not texts[0]:
            raise BadMessage("The path is empty.", hint="To share all of the resource's files, give /.")
        return SharedPath(parse_path(texts[0]))
    parameters = list(markup.children(content, "parameter"))
    if any(("name" in node.attrib) != (kind == "request") for node in parameters):
        raise BadMessage("A published request's parameters have names, and a query's have none.")
    values = list(map(sql_parameters.written, parameters))
    selection: Selection = WholeTable(texts)
    if kind == "sql":
        selection = Query(
            texts[0], [Untyped(value) if type(value) is relational.Untyped else value for value in values]
        )
    elif kind == "request":
        named = zip((node.get("name", "") for node in parameters), values, strict=True)
        given = {name: None if value is None else markup.spelled(value) for name, value in named}
        selection = PublishedRequest(texts[0], given)
    return SharedRows(selection, (content.findtext("{*}format") or "csv").strip(), content.findtext("{*}asText"))


def check_children(parent: Element, known: Collection[str], what: str) -> None:
    """An argument that was ignored could make a link that reads more, or lasts longer, than its maker meant."""
    seen = set()
    for name in map(markup.local_name, parent):
        if name not in known:
            raise BadMessage(f"{what} takes no {name}.", hint=nearest(name, known))
        if name in seen and name not in ("table", "parameter"):
            raise BadMessage(f"{what} takes only one {name}.")
        seen.add(name)


def _text_of(node: Element) -> str:
    return str(sql_parameters.decoded(node, (node.text or "").encode()))
