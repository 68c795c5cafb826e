"""Rows of text from CSV files and Excel workbooks."""

import csv
import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator

from contexts.core.errors import BadInput
from contexts.core.limits import LIMITS

SEPARATORS = ",;\t|"
MAX_COLUMNS = 256
# Excel's own limit. It bounds the time spent on empty rows.
MAX_ROWS = 1_048_576

Rows = Iterator[list[str]]


def csv_readings(data: bytes) -> Iterator[tuple[str, Rows]]:
    """The file as each separator would split it. The headings tell which is right."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"is not a format that we read, or is text but not UTF-8 (line {line:,}). Save a sheet as “CSV UTF-8”."
        raise BadInput(cause, field="file") from None
    csv.field_size_limit(max(csv.field_size_limit(), LIMITS.upload_bytes))
    for separator in SEPARATORS:
        yield separator, _csv_rows(data, separator)


def _csv_rows(data: bytes, separator: str) -> Rows:
    def lines() -> Iterator[str]:
        for text in io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", newline=""):
            # Each cell costs many times its separator.
            if text.count(separator) > LIMITS.value_bytes:
                raise BadInput(f"has too many cells on line {line:,}; the limit is {MAX_COLUMNS}.", field="file")
            yield text

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield row
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"has faulty quotes in the row that starts on line {line:,}: {error}.", field="file") from None


def workbook_readings(archive: zipfile.ZipFile, data: bytes) -> Iterator[tuple[str, Rows]]:
    """Each visible worksheet, streamed. A formula gives the value that was last saved for it."""
    import openpyxl  # Slow to import, and most processes never need it.

    check_unpacked_size(sum(part.file_size for part in archive.infolist()))
    try:
        with warnings.catch_warnings(action="ignore"):
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
    except Exception as error:  # The library lets through whatever its parsers raise.
        raise _damaged(error) from None
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            # Writers often state a sheet's size wrongly.
            sheet.reset_dimensions()
            yield sheet.title, _worksheet_rows(sheet.iter_rows(values_only=True))


def _worksheet_rows(rows: Iterator[tuple[object, ...]]) -> Rows:
    try:
        for row in rows:
            # Past the last column that we read, one cell is enough to show that the row is too wide.
            beyond = next(filter(None, row[MAX_COLUMNS:]), None)
            yield [_cell_text(cell) for cell in (*row[:MAX_COLUMNS], beyond)][: len(row)]
    except Exception as error:
        raise _damaged(error) from None


def filled_rows(rows: Rows) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, with their numbers."""
    for number, row in enumerate(rows, 1):
        if number > MAX_ROWS:
            raise BadInput(f"has more than {MAX_ROWS:,} rows.", field="file")
        if any(map(str.strip, row)):
            yield number, row


def _damaged(error: Exception) -> BadInput:
    return BadInput(f"is a damaged workbook ({error!s:.200}).", field="file")


def _cell_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell.replace("_x000D_", "\r")
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date().isoformat()
    if isinstance(cell, float):
        # Excel shows 15 digits; the rest is noise from binary fractions.
        return f"{cell:.15g}"
    return "" if cell is None else str(cell).upper() if isinstance(cell, bool) else str(cell)


def check_unpacked_size(size: int) -> None:
    """`zipfile` never gives more than an archive declares, so the declared size is safe to trust."""
    if size > LIMITS.upload_bytes:
        raise BadInput(f"unpacks to {size:,} bytes; the limit is {LIMITS.upload_bytes:,}.", field="file")
