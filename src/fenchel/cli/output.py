"""Writing a file so that it is either complete or as it was."""

import os
import secrets
import shutil
from pathlib import Path

from fenchel.cli.problem import InputError


def check_destination(path: Path, *inputs: Path | None) -> None:
    """Refuse, before the work is done, an output that could not be written or would replace an input."""
    if path.is_dir():
        raise InputError("this is a folder; name a file to write", path)
    if not Path(os.path.realpath(path)).parent.is_dir():
        raise InputError("its folder does not exist", path)
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError("there is no permission to write it", path)
    if path.is_file() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError("the output would replace an input; name another file", path)


def write_atomically(path: Path, data: bytes) -> None:
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device such as /dev/null must not be replaced.
            path.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise InputError(f"it could not be written: {error.strerror}", path) from None


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".fenchel-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
