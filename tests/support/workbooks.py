"""Reads workbooks as Excel does."""

import re

import openpyxl


def sheet_of(path):
    return openpyxl.load_workbook(path).active


def sheet_rows(path):
    """Return the header and the rows. openpyxl leaves the escapes of inline text as they are."""
    return [list(map(_unescaped, row)) for row in sheet_of(path).values]


def _unescaped(cell):
    if not isinstance(cell, str):
        return cell
    return re.sub("_x([0-9A-Fa-f]{4})_", lambda found: chr(int(found[1], 16)), cell)
