"""From a file's bytes to its text, whatever the compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fenchel.cli import limits
from fenchel.cli.problem import InputError

_UNPACKERS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_NOT_TEXT = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "this is a spreadsheet workbook or a zip archive; save the table as CSV",
    rb"PAR1\x15": "this is a Parquet file; save the table as CSV",
    rb'(?s).{4}\0{4}\{"': "this is a model file, where a table was expected",
}
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8",
}


def read_text(path: Path, encoding: str | None, notes: list[str]) -> str:
    """The file's text, with `\\n` line ends."""
    data = _read_bytes(path)
    for magic, cause in _NOT_TEXT.items():
        if re.match(magic, data):
            raise InputError(cause, path)
    text = _decode(path, data, encoding, notes)
    if len(re.findall("[\x01-\x08\x0e-\x19]", text[:4096])) > len(text[:4096]) / 20:
        raise InputError("this is not a text file; expected CSV, TSV, ARFF or LIBSVM", path)
    # Joined files hold more byte order marks, fixed-width exports pad with NUL, and DOS ends on Ctrl-Z.
    text = text.replace("\ufeff", "").replace("\0", "").removesuffix("\x1a")
    if not text or text.isspace():
        raise InputError("the file is empty", path)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number."""
    lines = (match[0].strip() for match in re.finditer(r"(?m)^.*", text))
    return ((number, line) for number, line in enumerate(lines, 1) if line)


def _read_bytes(path: Path) -> bytes:
    too_large = InputError(f"the table is larger than the limit of {limits.MOST_BYTES / 2**30:g} GiB", path)
    if path.stat().st_size > limits.MOST_BYTES:
        raise too_large
    data = path.read_bytes()
    for magic, unpack in _UNPACKERS.items():
        if re.match(magic, data):
            try:
                # Seeking measures the unpacked size without holding it.
                if unpack(io.BytesIO(data)).seek(limits.MOST_BYTES + 1) > limits.MOST_BYTES:
                    raise too_large
                return bytes(unpack(io.BytesIO(data)).read())
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise InputError(f"the compressed file is truncated or damaged ({error})", path) from None
    return data


def _decode(path: Path, data: bytes, encoding: str | None, notes: list[str]) -> str:
    encoding = encoding or _evident_encoding(data)
    try:
        return data.decode(encoding or "UTF-8")
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding or "UTF-8", "ignore")
        # Windows-1252 hardly ever forms a valid UTF-8 sequence, so a file that has one is damaged UTF-8.
        if encoding is None and before.isascii() and not re.search(rb"[\x81\x8d\x8f\x90\x9d]", data):
            notes.append(f"{path} is not UTF-8, so it was read as Windows-1252; --encoding names another.")
            return data.decode("cp1252")
        cause = f"the text is not valid {encoding or 'UTF-8'}; name its encoding with --encoding"
        raise InputError(cause, path, before.count("\n") + 1) from None
    except (LookupError, ValueError):
        raise InputError(f"--encoding must name a text encoding such as utf-8 or cp1251, got {encoding!r}") from None


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # Digits and separators leave every other byte of UTF-16 zero.
    start = data[:4096]
    for encoding, high, low in [("UTF-16-LE", start[1::2], start[::2]), ("UTF-16-BE", start[::2], start[1::2])]:
        if high.count(0) - low.count(0) > len(start) / 4:
            return encoding
    return None
