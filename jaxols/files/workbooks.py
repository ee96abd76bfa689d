"""A sheet has titles, totals and numbers typed as text, just as a text file does, so it is read as one."""

import csv
import io
import zipfile
import zlib
from typing import Any

from jaxols.files.cells import Form, form_of, holds_value
from jaxols.files.locating import File
from jaxols.files.settings import Settings, option
from jaxols.messages import quoted, some


def _cells(sheet: Any) -> list[list[object]]:
    """A cell that is merged with those below it belongs to each of their rows."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1] if left == right else ():
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _sheets(file: File, chosen: str | None) -> dict[str, list[list[object]]]:
    """The cells of the chosen sheet, or else of each visible one."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with file.path.open("rb") as stream:
            if zipfile.is_zipfile(stream) and zipfile.ZipFile(stream).testzip():
                raise zipfile.BadZipFile("a checksum is wrong")
            stream.seek(0)
            book = CalamineWorkbook.from_filelike(stream)
        if chosen is not None and chosen not in book.sheet_names:
            raise ValueError(f"{file.label} has no sheet {quoted(chosen)}; it has {some(book.sheet_names, 12)}")
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        names = visible if chosen is None else [chosen]
        return {name: _cells(book.get_sheet_by_name(name, load_merged_cells=True)) for name in names}
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise file.damaged(error) from None


def _as_text(cell: object, mark: str) -> str:
    text = repr(cell).removesuffix(".0").replace(".", mark) if isinstance(cell, float) else str(cell)
    return text + "0" if mark == "," and isinstance(cell, float) and form_of(text) is Form.COMMA_OR_GROUP else text


def sheet_as_csv(file: File, settings: Settings) -> File:
    sheets = _sheets(file, settings.sheet)
    tables = [name for name, rows in sheets.items() if any(holds_value(list(map(str, row))) for row in rows)]
    if len(tables) > 1:
        raise ValueError(
            f"{file.label} has numbers in the sheets {some(tables, 12)}; choose one, as in {option('sheet', tables[0])}"
        )
    rows = sheets[tables[0]] if tables else next(iter(sheets.values()), [])
    # The numbers are written with the decimal mark of any that were typed as text, so that both read alike.
    has_commas = any(isinstance(cell, str) and form_of(cell.strip()) is Form.COMMA for row in rows for cell in row)
    mark = settings.decimal_mark or ("," if has_commas else ".")
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell, mark) for cell in row] for row in rows)
    return File.copied(io.BytesIO(text.getvalue().encode()), file.label)
