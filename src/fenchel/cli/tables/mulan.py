"""Mulan's XML file, which says which of a table's columns are labels."""

import re
from pathlib import Path
from xml.etree import ElementTree

from fenchel.cli.problem import InputError
from fenchel.cli.tables.text import read_text


def read_label_names(path: Path) -> list[str]:
    """The names of all `<label>` elements, however they are nested."""
    declaration = re.match(rb"""<\?xml[^>]*encoding=["']((?i:iso-8859-\d+|windows-125\d))["']""", _start(path))
    text = read_text(path, declaration[1].decode() if declaration else None, [])
    if "<!ENTITY" in text:
        raise InputError("a file of labels cannot declare XML entities", path)
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        line = error.position[0] + text[: len(text) - len(text.lstrip())].count("\n")
        raise InputError(f"this is not valid XML ({str(error).partition(':')[0]})", path, line) from None
    names = [label.get("name", "") for label in root.iterfind(".//{*}label")]
    if not names or not all(map(str.strip, names)):
        raise InputError('expected <label name="..."> elements, as Mulan writes them', path)
    return names


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(200)
