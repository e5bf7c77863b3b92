"""Arguments that commands of several kinds take."""

import os
import re
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

_OPTION = re.compile(r"(--?[a-z][\w-]*)(=.*)?", re.IGNORECASE)


def _trust(ca: Path | None) -> None:
    if ca:
        os.environ["GDS_CA"] = str(ca)


Ca = Annotated[Path | None, typer.Option(callback=_trust, help="The certificate of the CA to trust, for https.")]
Site = Annotated[str, typer.Argument(help="The site's address, such as http://127.0.0.1:8080.")]


class Format(StrEnum):
    """A format that a command writes rows in."""

    TABLE = "table"
    CSV = "csv"
    WEBROWSET = "webrowset"
    ROWSET = "rowset"
    JSONL = "jsonl"
    ARROW = "arrow"
    PARQUET = "parquet"
    XLSX = "xlsx"


def refuse_unknown_options(words: Sequence[str]) -> None:
    """The parser lets them pass where a command takes SQL, which may start with a `--` comment."""
    for option in filter(None, map(_OPTION.fullmatch, words)):
        raise typer.BadParameter(f"there is no option {option[1]}")
