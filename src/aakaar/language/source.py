"""Read and parse a kernel's text, and point at places in it."""

from __future__ import annotations

import ast
import codecs
import importlib.util
import os
import warnings
from typing import NamedTuple

LARGEST_SOURCE = 1 << 16  # characters
LONGEST_QUOTE = 120  # characters of a line that an error shows


class KernelSyntaxError(SyntaxError):
    """Source that is not Python, or not the part of Python that kernels are written in."""

    def __str__(self) -> str:
        if self.lineno is None:
            return str(self.msg)
        start = self.offset or 1
        where = Location(self.filename or "", self.lineno, self.text or "", start, self.end_offset)
        return f"{self.msg}\n{where}"


class Location(NamedTuple):
    """Columns count characters from 1, as a SyntaxError's do."""

    filename: str
    line: int
    text: str
    start: int
    end: int | None

    def error(self, message: str) -> KernelSyntaxError:
        details = self.filename, self.line, self.start, self.text, self.line, self.end
        return KernelSyntaxError(message, details)

    def __str__(self) -> str:
        first = max(self.start - LONGEST_QUOTE // 2, 0) if len(self.text) > LONGEST_QUOTE else 0
        text = self.text[first : first + LONGEST_QUOTE].replace("\t", " ").rstrip()
        start = max(self.start - 1 - first, 0)
        indent = min(len(text) - len(text.lstrip()), start)
        width = max(min((self.end or 0) - 1 - first, len(text)) - start, 1)
        caret = " " * (start - indent) + "^" * width
        return f"  {self.filename}:{self.line}\n    {text[indent:]}\n    {caret}"


def _too_long(filename: str) -> KernelSyntaxError:
    return KernelSyntaxError(
        f"{filename}: kernel source is limited to {LARGEST_SOURCE:,} characters; "
        "split it into several files"
    )


def read(path: str | os.PathLike[str]) -> str:
    """A file's text, decoded as Python would, or as UTF-16 if it starts with that mark."""
    most = 4 * LARGEST_SOURCE
    with open(path, "rb") as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise _too_long(os.fspath(path))
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return data.decode("utf-16")
        return importlib.util.decode_source(data)
    except (UnicodeError, SyntaxError, LookupError) as error:
        raise KernelSyntaxError(f"{os.fspath(path)}: cannot be decoded as text: {error}") from None


class Source:
    """Parsed text. All of it may be indented, as a string inside a function usually is."""

    def __init__(self, text: str, filename: str, first_line: int = 1) -> None:
        if len(text) > LARGEST_SOURCE:
            raise _too_long(filename)
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        code = (line for line in text.split("\n") if line.strip()[:1] not in ("", "#"))
        is_indented = next(code, "").startswith((" ", "\t"))
        text = "if 1:\n" + text if is_indented else text
        self.filename, self._lines = filename, text.split("\n")
        self._shift = first_line - 1 - is_indented
        self.statements = self._parse(text)
        if is_indented and isinstance(wrapper := self.statements[0], ast.If):
            self.statements[:1] = wrapper.body + wrapper.orelse

    def _parse(self, text: str) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # such as of an escape in a docstring
                return ast.parse(text).body
        except SyntaxError as error:
            end = error.end_offset if error.end_lineno == error.lineno else None
            where = self._location(error.lineno or 1, error.offset or 1, end)
            raise where.error(error.msg) from None
        except ValueError as error:  # a null or a lone surrogate
            raise KernelSyntaxError(f"{self.filename}: cannot be parsed: {error}") from None
        except (RecursionError, MemoryError):
            raise KernelSyntaxError(f"{self.filename}: it is nested too deeply") from None

    def _location(self, line: int, start: int, end: int | None) -> Location:
        text = self._lines[min(line, len(self._lines)) - 1]
        return Location(self.filename, line + self._shift, text, start, end)

    def locate(self, node: ast.stmt | ast.expr | ast.arg | ast.keyword) -> Location:
        encoded = self._lines[node.lineno - 1].encode()  # a node's columns count bytes
        last = node.end_col_offset if node.end_lineno == node.lineno else None
        start, end = (len(encoded[:n].decode(errors="ignore")) + 1 for n in (node.col_offset, last))
        return self._location(node.lineno, start, end)
