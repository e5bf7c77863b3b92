"""The schema of a store of files, in bounded time and size whatever the store holds."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from gds import markup
from gds.builder import suffixes
from gds.core.cancellation import Cancellation
from gds.core.files import FileInfo, FilePath
from gds.errors import LimitExceeded, NotFound, SiteBusy, to_public_error
from gds.resources.duckdb import column_types, values
from gds.resources.tree import listing
from gds.resources.tree.base import format_path
from gds.resources.tree.tables.reader import SAMPLE_BYTES, Description, FileReader
from gds.resources.tree.tables.source import FILES, DataFiles, by_level, is_data, sheet_name, suffix_of
from gds.rows import Column, Kind
from gds.rows.formats.reading.row_groups import PLAIN_TEXT
from gds.soap.catalog import UNKNOWN_TYPE, Table, TableColumn, nested_column

# What a folder calls itself in `dataResourceManagementSystem`.
FILE_FOLDER = "File folder"
SECONDS, BRIEF_SECONDS = 5, 1
MOST_TABLES = 1000
_MOST_ENTRIES, _MOST_COLUMNS = 20_000, 50_000
# What one listing reads of the files that it does not know yet.
_MOST_SAMPLES, _MOST_SAMPLED_BYTES = 250, 32 * SAMPLE_BYTES
_LARGEST_WORKBOOK_BYTES = SAMPLE_BYTES // 4
_UNPACKED_LIMITS = {"decompressed_megabytes": 16, "workbook_megabytes": 4}
# They can be queried, but most such files hold no table.
_UNLISTED = (".txt", ".xml")
_LONGEST_PROBLEM = 300
_NOT_READ = "Its columns are not known yet. A query finds them."
_SAMPLED = "Only its start has been read. A query finds its types."


def files_table(is_whole: bool = True) -> Table:
    comment = "Every published file." + " The schema lists only some of the data files." * (not is_whole)
    return Table(None, FILES, True, tuple(map(table_column, listing.FILE_COLUMNS)), comment=comment)


def tables(reader: FileReader, *, is_brief: bool) -> list[Table]:
    """Once the reader's cancellation is raised, it gives what it knows by then."""
    found, is_whole = _data_files(reader.files, reader.cancellation)
    _sample_new(reader, found, is_brief)
    listed, room = [], _MOST_COLUMNS
    parts = list(islice(_parts(reader, found), MOST_TABLES + 1))
    for name, own, file in parts[:MOST_TABLES]:
        description = own.known(file) or Description()
        if description.size(file) > room:
            description = Description()
        room -= description.size(file)
        listed.append(_table(name, description))
    return [files_table(is_whole and len(parts) <= MOST_TABLES), *listed]


def is_fully_known(table: Table) -> bool:
    """Whether a listed table has all of its file's columns. Any other has a comment that says why not."""
    return table.name == FILES or not table.comment


def table_column(column: Column) -> TableColumn:
    """With the type that a query gives it whichever rows it reads, since a federation relies on that."""
    if column.nested_type:
        return nested_column(column.name, column.nested_type)
    whole_digits = (column.precision or 0) - (column.scale or 0)
    is_special_text = column.kind is Kind.TEXT and column.type_name.lower() not in PLAIN_TEXT
    if column.loose or column.labels or is_special_text:
        sql_type = None
    elif column.kind is not Kind.DECIMAL:
        sql_type = values.TYPES[column.kind]
    elif column.precision and column.scale is not None and column.scale <= column.precision <= values.MOST_DIGITS:
        sql_type = column_types.decimal(whole_digits, column.scale).view_type
    else:
        sql_type = None
    return TableColumn(column.name, sql_type or UNKNOWN_TYPE, True)


def _data_files(files: DataFiles, cancellation: Cancellation) -> tuple[list[FileInfo], bool]:
    """Those nearest to the root, in the order of their paths, and whether they are all."""
    found: list[FileInfo] = []
    count = 0
    try:
        for count, entry in enumerate(islice(by_level(files, cancellation), _MOST_ENTRIES), 1):  # noqa: B007
            if is_data(entry) and suffix_of(entry) not in _UNLISTED and _is_utf8(entry.path):
                found.append(entry)
            if len(found) > MOST_TABLES:
                break
    except Exception:
        if not cancellation.reason:
            raise
    is_whole = count < _MOST_ENTRIES and len(found) <= MOST_TABLES and not cancellation.reason
    return sorted(found[:MOST_TABLES], key=lambda file: file.path), is_whole


def _is_utf8(path: FilePath) -> bool:
    return not any("\ud800" <= character <= "\udfff" for character in format_path(path))


def _parts(reader: FileReader, files: Iterable[FileInfo]) -> Iterator[tuple[str, FileReader, FileInfo]]:
    """The name of each table, with its reader and its file. Each of a workbook's several sheets is a table."""
    for file in files:
        if not (reader.known(file) or Description()).sheets:
            yield format_path(file.path), reader, file
        # Whoever takes the workbook may have found its sheets meanwhile.
        for sheet in (reader.known(file) or Description()).sheets:
            yield sheet_name(file, sheet), replace(reader, options=(("sheet", sheet),)), file


def _sample_new(reader: FileReader, files: list[FileInfo], is_brief: bool) -> None:
    lower = {name: min(most, getattr(reader.limits, name)) for name, most in _UNPACKED_LIMITS.items()}
    sampler, room = replace(reader, limits=reader.limits.model_copy(update=lower)), _MOST_SAMPLED_BYTES
    new = ((own, file) for _, own, file in _parts(sampler, files) if not (own.known(file) or _is_too_large(file)))
    for index, (own, file) in enumerate(islice(new, _MOST_SAMPLES)):
        if reader.cancellation.reason or (room := room - min(file.size or 0, SAMPLE_BYTES)) < 0:
            return
        try:
            description = own.sample(file)
        except (SiteBusy, NotFound):
            continue
        except Exception as error:
            # One that takes a listing's whole time would otherwise keep every later file from being read.
            if reader.cancellation.reason and (index or is_brief):
                return
            is_open = reader.cancellation.reason or isinstance(error, LimitExceeded) or _may_be_cut(file)
            description = Description(problem=None if is_open else to_public_error(error).message)
        # A query may have read all of it meanwhile.
        if not own.known(file):
            own.remember(file, description)


def _is_too_large(file: FileInfo) -> bool:
    """An archive can only be read as a whole."""
    if suffixes.READ[suffix_of(file)] == "xlsx":
        return (file.size or 0) > _LARGEST_WORKBOOK_BYTES
    return file.path[-1].lower().endswith(".zip") and (file.size or 0) > SAMPLE_BYTES


def _may_be_cut(file: FileInfo) -> bool:
    return (file.size or 0) > SAMPLE_BYTES or not file.path[-1].lower().endswith(suffix_of(file))


def _table(name: str, description: Description) -> Table:
    if description.is_exact:
        return Table(None, name, False, tuple(map(table_column, description.columns)))
    columns = tuple(TableColumn(column.name, UNKNOWN_TYPE, True) for column in description.columns)
    problem = description.problem and f"It cannot be read. {markup.visible(description.problem)[:_LONGEST_PROBLEM]}"
    return Table(None, name, False, columns, comment=problem or (_SAMPLED if columns else _NOT_READ))
