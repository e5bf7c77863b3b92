"""A database's tables, columns and keys, and their form as the `databaseSchema` service data."""

import base64
from dataclasses import dataclass, field

from gds import markup
from gds.markup import TYPES, Element, add


@dataclass(frozen=True)
class TableColumn:
    name: str
    sql_type: str
    nullable: bool
    length: int | None = None
    scale: int | None = None
    comment: str | None = None


@dataclass(frozen=True)
class ForeignKey:
    columns: tuple[str, ...]
    schema: str | None
    table: str
    references: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    schema: str | None
    name: str
    is_view: bool
    columns: tuple[TableColumn, ...]
    primary_key: tuple[str, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    comment: str | None = None
    # A fact about the login, and not about the table.
    in_default_schema: bool = field(default=False, compare=False)


def to_xml(resource: str, tables: list[Table]) -> Element:
    default = next((table.schema for table in tables if table.in_default_schema), None)
    heading = {"dataResource": resource, **_names(defaultSchema=default)}
    root = markup.element(TYPES("databaseSchema"), attributes=heading)
    for table in tables:
        kind = "view" if table.is_view else "table"
        node = add(root, TYPES("table"), attributes=_names(name=table.name, schema=table.schema) | {"kind": kind})
        if table.comment:
            add(node, TYPES("comment"), table.comment)
        for column in table.columns:
            facts = {
                "fullname": f"{table.name}.{column.name}",
                "length": column.length,
                "scale": column.scale,
                "nullable": column.nullable,
            }
            column_node = add(node, TYPES("column"), attributes=_names(name=column.name) | facts)
            add(column_node, TYPES("sqlType"), column.sql_type)
            if column.comment:
                add(column_node, TYPES("comment"), column.comment)
        if table.primary_key:
            _add_key(add(node, TYPES("primaryKey")), "columnName", table.primary_key)
        for key in table.foreign_keys:
            key_node = add(node, TYPES("foreignKey"), attributes=_names(table=key.table, schema=key.schema))
            _add_key(key_node, "columnName", key.columns)
            _add_key(key_node, "references", key.references)
    return root


def _names(**names: str | None) -> dict[str, object]:
    """Names as attributes, each with a twin in base64 if XML cannot carry it."""
    return {**names, **{f"{key}Base64": markup.exact_form(name) for key, name in names.items() if name}}


def _add_key(key: Element, tag: str, columns: tuple[str, ...]) -> None:
    for name in columns:
        add(key, TYPES(tag), name, attributes={"base64": markup.exact_form(name)})


def from_xml(root: Element) -> list[Table]:
    default = _name(root, "defaultSchema") or None
    return [
        Table(
            schema=_name(node, "schema") or None,
            name=_name(node, "name"),
            is_view=node.get("kind") == "view",
            columns=tuple(map(_column, markup.children(node, "column"))),
            primary_key=_key(node, "{*}primaryKey/{*}columnName"),
            foreign_keys=tuple(
                ForeignKey(
                    _key(key, "{*}columnName"),
                    _name(key, "schema") or None,
                    _name(key, "table"),
                    _key(key, "{*}references"),
                )
                for key in markup.children(node, "foreignKey")
            ),
            comment=node.findtext("{*}comment"),
            in_default_schema=_name(node, "schema") == default,
        )
        for node in markup.children(root, "table")
    ]


def _column(node: Element) -> TableColumn:
    length, scale = (int(size) if size else None for size in (node.get("length"), node.get("scale")))
    return TableColumn(
        _name(node, "name"),
        node.findtext("{*}sqlType") or "",
        markup.is_true(node, "nullable"),
        length,
        scale,
        node.findtext("{*}comment"),
    )


def _name(node: Element, attribute: str) -> str:
    return _exact(node.get(attribute), node.get(f"{attribute}Base64"))


def _key(node: Element, path: str) -> tuple[str, ...]:
    return tuple(_exact(name.text, name.get("base64")) for name in node.iterfind(path))


def _exact(shown: str | None, encoded: str | None) -> str:
    return base64.b64decode(encoded).decode(errors="surrogateescape") if encoded else shown or ""
