"""Entries from the rows of a sheet, and CSV from entries."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from contexts.core.entry import KEY_LISTS, LoreEntry, SecondaryLogic, make_entry
from contexts.core.errors import BadInput
from contexts.core.hits import quoted
from contexts.core.json_io import json_text, parse_json
from contexts.core.snapshot import Snapshot
from contexts.formats.book import Book, check_entry_count, shorten
from contexts.formats.columns import FIELDS, check_columns, map_columns, mapping_fault
from contexts.formats.identity import kept_in
from contexts.formats.records import COUNTS, WEIGHTS, Record, mismatch, plain_name, split_keys
from contexts.formats.report import Sheet
from contexts.formats.tables import MAX_COLUMNS, Rows, check_unpacked_size, filled_rows

# How far down, in rows that are not empty, the headings may stand.
HEADING_ROWS = 30
SAMPLE_ROWS = 5

_LISTS = (*KEY_LISTS, "secondary_keys")
_TEXTS = ("key", "value", "title", "folder", "source_id")
_BOUNDS = {"weight": WEIGHTS, "scan_depth": COUNTS, "delay_until_recursion": COUNTS}
_LOGICS = {logic: logic for logic in get_args(SecondaryLogic)}
_LIST_SEPARATORS = ",;|\r\n，、；"
_ALWAYS_WRITTEN = {"key", "value", "weight", *KEY_LISTS, "source_id"}
# What a spreadsheet would take for a formula, behind any apostrophes that the text itself begins with.
_FORMULA = re.compile(r"'*+(?:[\t\r\n]|\s*+[=+\-@＝＋－＠])")
_WHOLE_NUMBER = re.compile(r"[+-]?\d+(?:[.,]0{1,2}|(?:[.,]\d+)?[eE]\+?\d{1,2})?")

Numbered = tuple[int, list[str]]


def read(format: str, readings: Iterable[tuple[str, Rows]], columns: Mapping[str, str] | None, book: Book) -> None:
    """`readings` are a workbook's sheets, or a CSV file under each separator. The first with headings is used."""
    book.format, chosen = format, check_columns(columns or {})
    readings = list(readings)
    best: list[Numbered] = []
    unreadable = None
    for name, rows in readings:
        filled = filled_rows(rows)
        seen: list[Numbered] = []
        try:
            found = _find_headings(filled, chosen, seen)
        except BadInput as error:
            unreadable, found = unreadable or error, None
        if found:
            if format == "xlsx" and len(readings) > 1:
                book.assumed.append(f"Only the worksheet “{name}” is read: it is the first with headings that fit.")
            _Table(*found, book).read(filled)
            return
        best = max(best, _from_likeliest_headings(seen, chosen), key=lambda rows: _promise(rows, chosen))
    if not best:
        raise unreadable or BadInput("is empty.", field="file")
    headings = _headings(best[0][1])
    mapping = map_columns(headings, chosen)
    book.sheet = _describe(headings, mapping, best[1:])
    book.fault(BadInput(mapping_fault(headings, mapping, chosen), field="columns"))


def _find_headings(
    rows: Iterable[Numbered], chosen: Mapping[str, str], seen: list[Numbered]
) -> tuple[list[str], dict[str, int]] | None:
    for number, row in itertools.islice(rows, HEADING_ROWS):
        seen.append((number, row))
        headings = _headings(row)
        mapping = map_columns(headings, chosen)
        if not mapping_fault(headings, mapping, chosen):
            return headings, mapping
    return None


def _headings(row: list[str]) -> list[str]:
    return [shorten(_unguarded(cell).strip(), 500) for cell in row[:MAX_COLUMNS]]


def _promise(rows: list[Numbered], chosen: Mapping[str, str]) -> tuple[int, int]:
    """How much the first of these rows looks like headings."""
    headings = _headings(rows[0][1]) if rows else []
    return len(map_columns(headings, chosen)), sum(map(bool, headings))


def _from_likeliest_headings(rows: list[Numbered], chosen: Mapping[str, str]) -> list[Numbered]:
    """The rows from the first that is more than a title."""
    return next((rows[at:] for at in range(len(rows)) if _promise(rows[at:], chosen)[1] > 1), rows)


def _describe(headings: list[str], mapping: Mapping[str, int], rows: list[Numbered]) -> Sheet:
    sample = [[shorten(cell, 80) for cell in row[: len(headings)]] for _, row in rows[:SAMPLE_ROWS]]
    return Sheet(headings, {field: headings[place] for field, place in mapping.items()}, sample)


class _Table:
    def __init__(self, headings: list[str], mapping: dict[str, int], book: Book) -> None:
        self._headings, self._mapping, self._book = headings, mapping, book
        # Only our own exports have this column, and their cells are exact. People's cells have stray spaces.
        self._exact = "source_id" in mapping
        self._others: dict[str, int] = {}
        for place, heading in enumerate(headings):
            if place not in mapping.values():
                self._others[heading if heading and heading not in self._others else f"Column {place + 1}"] = place

    def read(self, filled: Iterable[Numbered]) -> None:
        book, rows, size = self._book, [], 0
        for number, row in filled:
            rows.append((number, row))
            check_entry_count(len(rows))
            # A workbook stores a text once however many cells hold it, and a spare heading is kept with every cell.
            size += sum(map(len, row)) + sum(len(name) for name, at in self._others.items() if any(row[at : at + 1]))
            check_unpacked_size(size)
        book.sheet = _describe(self._headings, self._mapping, rows)
        book.fields = [field for field in self._mapping if field != "key"]
        book.assumed.append("Each row's key is also a trigger, matched under the page's own settings.")
        if unused := [name for name, place in self._others.items() if self._headings[place]]:
            book.differs("Other columns", f"These are kept for export, but not used: {', '.join(unused)}.")
        cells, numbers = [row for _, row in rows], [number for number, _ in rows]
        key = self._mapping.get("key", 0)
        book.read_entries(cells, self._entry, lambda row: key < len(row) and row[key], numbers)
        if blank := [entry.key for entry in book.entries if not entry.value]:
            book.assumed.append(f"Rows with no value become empty entries: {quoted(blank)}.")

    def _entry(self, row: list[str]) -> LoreEntry | None:
        width = len(self._headings)
        if any(map(str.strip, row[width:])):
            raise BadInput(f"has more cells than the {width} headings. Put quotes round a cell that holds a separator.")
        cells = [self._cell(cell) for cell in row[:width]] + [""] * (width - len(row))
        if cells == self._headings or "".join(cells) == "```":
            return None
        try:
            fields = {field: _parse(field, cells[place]) for field, place in self._mapping.items() if cells[place]}
            if "key" not in self._mapping and fields.get("alias_keys"):
                fields["key"] = fields["alias_keys"].pop(0)
            if others := {name: cells[place] for name, place in self._others.items() if cells[place]}:
                fields["extras"] = {**fields.get("extras", {}), "columns": others}
            # So that a row still finds its entry after a curator has renamed it.
            known_as = {} if self._exact else {"source_id": fields.get("key", "")}
            return make_entry({"key": "", **known_as, **fields})
        except BadInput as error:
            heading = self._headings[self._mapping[error.field]] if error.field in self._mapping else error.field
            raise BadInput(error.message, field=heading) from None

    def _cell(self, cell: str) -> str:
        return _unguarded(cell if self._exact else cell.strip().replace("\r\n", "\n").replace("\r", "\n"))


def _parse(field: str, cell: str) -> Any:
    record = Record({field: cell})
    if field in _TEXTS:
        return cell
    if field in _LISTS:
        return record.keys(field, separators=_LIST_SEPARATORS, trim=False)
    if field in _BOUNDS:
        # 1.234 and 1,234 mean different things in different countries, so neither is guessed at.
        if not _WHOLE_NUMBER.fullmatch(digits := "".join(cell.split()).replace("−", "-")):
            raise BadInput(mismatch("a whole number without separators", cell), field=field)
        return Record({field: digits.replace(",", ".")}).integer(field, within=_BOUNDS[field])
    if field == "probability":
        return Record({field: cell.replace(",", ".")}).number(field, within=(0, 100))
    if field == "secondary_logic":
        return record.choice(field, _LOGICS, "and_any")
    return _extras(cell) if field == "extras" else record.flag(field)


def _extras(cell: str) -> dict[str, Any]:
    try:
        extras = parse_json(cell)
    except BadInput as error:
        raise error.within("extras") from None
    if not isinstance(extras, dict):
        raise BadInput(mismatch("a JSON object", extras), field="extras")
    return extras


def _guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write(page: Snapshot) -> bytes:
    rows = [_row(entry) for entry in page.entries.items()]
    used = dict.fromkeys(name for row in rows for name in row)
    names = [field for field in FIELDS if field in used or field in _ALWAYS_WRITTEN]
    names += [name for name in used if name not in FIELDS]
    defaults = LoreEntry("").fields()
    out = io.StringIO()
    # All text is quoted, so that a spreadsheet which splits on another separator finds no formula inside a cell.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow("aliases" if name == "alias_keys" else _guarded(name) for name in names)
    writer.writerows([_written(row.get(name, defaults.get(name))) for name in names] for row in rows)
    return out.getvalue().encode("utf-8-sig")


def _row(entry: LoreEntry) -> dict[str, Any]:
    row = {"key": entry.key, **entry.given_fields()}
    others = kept_in(entry.extras, "columns")
    # Columns kept from a sheet go back as columns, unless they would then be read as something else.
    if others and all(type(cell) is str and cell and _is_spare(name) for name, cell in others.items()):
        extras = {name: part for name, part in row.pop("extras").items() if name != "columns"}
        row |= others | ({"extras": extras} if extras else {})
    return row


def _is_spare(heading: str) -> bool:
    taken = ["key", "value", "weight", "aliases", "linked_keys", "required_keys"]
    ours = plain_name(heading) in map(plain_name, FIELDS) or len(taken) in map_columns([*taken, heading], {}).values()
    return not ours and heading not in taken and _headings([heading]) == [heading] != [""]


def _written(value: Any) -> str | int | float:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        joined = ", ".join(value)
        value = joined if split_keys(joined, _LIST_SEPARATORS) == list(value) else value
    return _guarded(value if isinstance(value, str) else "" if value is None else json_text(value))
