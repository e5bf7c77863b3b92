"""Arguments that commands of several kinds take."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


def _trust(ca: Path | None) -> None:
    if ca:
        os.environ["GDS_CA"] = str(ca)


Ca = Annotated[Path | None, typer.Option(callback=_trust, help="The certificate of the CA to trust, for https.")]
Site = Annotated[str, typer.Argument(help="The site's address, such as http://127.0.0.1:8080.")]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    WEBROWSET = "webrowset"
    ROWSET = "rowset"
    JSONL = "jsonl"
    ARROW = "arrow"
    PARQUET = "parquet"
    XLSX = "xlsx"
