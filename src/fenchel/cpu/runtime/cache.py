"""Numba's disk cache, made to treat a damaged file as a missing one, so that its kernel is compiled again."""

import contextlib
import io
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba.core import caching

_CHECKSUM_BYTES = 4


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _is_whole(path: str) -> bool:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    body, ending = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    # The checksum of nothing is all zeros, as a file may be after a power cut.
    return bool(body) and ending == _checksum(body)


class _CheckedFiles(caching.IndexDataCacheFile):
    """Each file ends in a checksum, which `pickle` does not read. Damaged machine code would unpickle, and crash."""

    def save(self, key: Any, data: Any) -> None:
        # On a full disk the kernel still runs.
        with contextlib.suppress(OSError):
            super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        # A new index numbers its files from 1 again, so one of them may still hold the code for other types.
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def _load_index(self) -> Any:
        return super()._load_index() if _is_whole(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_whole(self._data_path(name)) else None

    @contextlib.contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        buffer = io.BytesIO()
        yield buffer
        with super()._open_for_write(path) as file:
            file.write(buffer.getvalue() + _checksum(buffer.getvalue()))


class KernelCache(caching.FunctionCache):
    """The cache of one kernel. Making it raises `RuntimeError` if no folder is writable."""

    _cache_file: Any

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, self._cache_file._source_stamp)
