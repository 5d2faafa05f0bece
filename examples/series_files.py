"""Reading labelled time series: the UCR archive's text files, `.ts` files and NumPy archives."""

import csv
import gzip
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

_SUFFIXES = (".txt", ".tsv", ".csv", ".ts")


class Split(NamedTuple):
    """`series` is `[count, longest, features]`, padded with NaN past each one's length."""

    series: np.ndarray
    lengths: np.ndarray
    labels: np.ndarray


def find_data_sets(folder: Path) -> dict[str, list[Path]]:
    """Each data set in or under `folder`: one `.npz` file, or `NAME_TRAIN.*` and `NAME_TEST.*`."""
    found = {}
    for path in sorted(folder.rglob("[!.]*")):
        name, is_training, ending = path.name.rpartition("_TRAIN")
        if path.suffix.lower() == ".npz":
            found[path.stem] = [path]
        elif is_training and path.is_file() and ending.lower().removesuffix(".gz") in ("", *_SUFFIXES):
            found[name] = [path, path.with_name(f"{name}_TEST{ending}")]
    return found


def read_data_set(paths: list[Path]) -> tuple[Split, Split]:
    """The training and the test split."""
    if len(paths) == 2:
        return read_text(paths[0]), read_text(paths[1])
    with np.load(paths[0]) as archive:
        if missing := {"X_train", "y_train", "X_test", "y_test"} - set(archive):
            raise ValueError(f"{paths[0]} lacks the arrays {', '.join(sorted(missing))}")
        train, test = (
            _stack([_trimmed(each, f"{paths[0]}, X_{part}") for each in archive[f"X_{part}"]], archive[f"y_{part}"])
            for part in ("train", "test")
        )
    return train, test


def read_text(path: Path) -> Split:
    """One series per line: `label v1 v2 ...`, or in a `.ts` file `v1,v2,...:label`, with more colons for features."""
    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    series, labels = [], []
    for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if not line.strip(",;") or line.startswith(("#", "@")):
            continue
        if path.name.lower().removesuffix(".gz").endswith(".ts"):
            *features, label = (part.strip() for part in line.split(":"))
            fields = [feature.replace("?", "nan").split(",") for feature in features]
        else:
            label, *values = _fields(line)
            fields = [values]
        place = f"{path}, line {number}"
        try:
            values = np.array(fields, float).T
        except ValueError as error:
            raise ValueError(f"{place}: expected a label and numbers: {error}") from None
        series.append(_trimmed(values, place))
        labels.append(_plain_label(label))
        if series[-1].shape[1] != series[0].shape[1]:
            raise ValueError(f"{place}: expected {series[0].shape[1]} features, got {series[-1].shape[1]}")
    if not series:
        raise ValueError(f"{path} holds no series")
    return _stack(series, labels)


def _fields(line: str) -> list[str]:
    # One separator per line, so that a decimal comma or an empty field is an error, not a shift.
    separator = "\t" if "\t" in line else ";" if ";" in line else "," if re.match(r"[^\s,]+,", line) else " "
    return next(csv.reader([line.rstrip(separator)], delimiter=separator, skipinitialspace=True))


def _plain_label(label: str) -> str:
    """`1.0000000e+000` and `1` are one class."""
    try:
        return f"{float(label):.15g}"
    except ValueError:
        return label


def _trimmed(values: np.ndarray, place: str) -> np.ndarray:
    """A series as `[length, features]`, without the NaN that pads its end."""
    if np.isnan(values).all():
        raise ValueError(f"{place}: expected a label and numbers, but found no numbers")
    values = values.reshape(len(values), -1)
    values = values[: np.flatnonzero(~np.isnan(values).all(axis=1))[-1] + 1]
    if not np.isfinite(values).all():
        raise ValueError(f"{place}: a value inside a series is missing or infinite; fill it in first")
    return values


def _stack(series: list[np.ndarray], labels: list[str] | np.ndarray) -> Split:
    lengths = np.array([len(each) for each in series])
    padded = np.full((len(series), lengths.max(), series[0].shape[1]), np.nan, np.float32)
    for row, each in zip(padded, series, strict=True):
        row[: len(each)] = each
    return Split(padded, lengths, np.asarray(labels))
