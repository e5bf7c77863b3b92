"""The names of files of rows: the format that a suffix stands for, and what a delivery is called."""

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


def delivery_name(number: int, delivery_id: str, has_changes: bool, is_whole: bool) -> str:
    """Without a suffix. It is the same at every attempt, and names sort as their deliveries were published."""
    return f"{number:010}-{delivery_id}{'' if not has_changes else '.whole' if is_whole else '.changes'}"
