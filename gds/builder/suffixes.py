"""The row format that a file's suffix stands for."""

WRITTEN = {
    ".csv": "csv",
    ".xml": "webrowset",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
READ = WRITTEN | {".tsv": "tsv", ".tab": "tsv", ".txt": "csv", ".json": "jsonl", ".feather": "arrow", ".xlsm": "xlsx"}


def for_format(row_format: str) -> str:
    return ".xml" if row_format in ("webrowset", "rowset") else f".{row_format}"
