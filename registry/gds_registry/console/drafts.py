"""What a visitor has typed into one of the three editors. Whatever goes wrong, a page gives it back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

_VALUE_PREFIX = "with-"


@dataclass(frozen=True)
class SqlDraft:
    """A query or a change, and its parameters."""

    template: ClassVar[str] = "query"

    sql: str = ""
    parameters: Sequence[str] = ()

    @property
    def fields(self) -> dict[str, str]:
        """The parameters are one a line, so a last one that is empty needs its line break."""
        lines = "\n".join(self.parameters)
        return {"sql": self.sql, "parameters": lines + "\n" * (list(self.parameters[-1:]) == [""])}

    @property
    def text(self) -> str:
        return self.sql


@dataclass(frozen=True)
class DocumentDraft:
    """A perform document."""

    template: ClassVar[str] = "perform"

    text: str = ""

    @property
    def fields(self) -> dict[str, str]:
        return {"document": self.text}


@dataclass(frozen=True)
class RequestDraft:
    """The form of a published request. It has a value for each parameter, and an empty one means the default."""

    template: ClassVar[str] = "request"

    name: str
    values: Mapping[str, str]
    documentation: str = ""
    defaults: Mapping[str, str] = field(default_factory=dict)
    # Whether all that it does is give one result, so that it can be run again for a download.
    has_one_result: bool = False

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if value}

    @property
    def fields(self) -> dict[str, str]:
        return {"request": self.name} | {_VALUE_PREFIX + name: value for name, value in self.values.items()}

    @property
    def text(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value}' for name, value in self.given.items())})"


Draft = SqlDraft | DocumentDraft | RequestDraft


def draft_in(form: Mapping[str, str]) -> Draft | None:
    """It undoes a draft's `fields`."""
    if "sql" in form:
        lines = form.get("parameters", "")
        return SqlDraft(form["sql"], lines.removesuffix("\n").split("\n") if lines else [])
    if "document" in form:
        return DocumentDraft(form["document"])
    if "request" in form:
        values = {name.removeprefix(_VALUE_PREFIX): form[name] for name in form if name.startswith(_VALUE_PREFIX)}
        return RequestDraft(form["request"], values)
    return None
