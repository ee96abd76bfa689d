"""From what the user typed to the files that it means."""

import glob
import io
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TypeAlias

import pyarrow as pa

from jaxols.files.settings import option
from jaxols.messages import printable

Source: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}


class File:
    """A file on disk that must stay as it was when it was found."""

    def __init__(self, path: Path, label: str) -> None:
        self.path, self.label = path.absolute(), label
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]
        with path.open("rb") as stream:
            start = stream.read(4)
        if start == b"PK\x03\x04" or start == b"\xd0\xcf\x11\xe0":
            raise ValueError(f"{label} is a workbook or a zip archive; save or extract it as CSV")
        self.is_parquet = start == b"PAR1" or path.suffix.lower() == ".parquet"
        self.compression = _COMPRESSIONS.get(start[:2])

    @classmethod
    def copied(cls, stream: IO[bytes], label: str) -> "File":
        """A temporary copy of a stream that can be read only once."""
        handle, name = tempfile.mkstemp(prefix="jaxols-")
        try:
            with open(handle, "wb") as copy:
                shutil.copyfileobj(stream, copy)
            file = cls(Path(name), label)
        except BaseException:
            os.unlink(name)
            raise
        weakref.finalize(file, file.path.unlink, missing_ok=True)
        return file

    def in_utf8(self, encoding: str) -> "File":
        """A temporary copy in UTF-8, with one kind of line end."""
        with (
            io.TextIOWrapper(pa.input_stream(str(self.path), self.compression), encoding) as text,
            tempfile.TemporaryFile() as recoded,
        ):
            try:
                recoded.writelines(line.encode() for line in text)
            except UnicodeError as error:
                raise ValueError(
                    f"{self.label} is not {printable(encoding)} text ({error}); "
                    f"name another encoding, such as {option('encoding', 'latin-1')}"
                ) from None
            recoded.seek(0)
            return File.copied(recoded, self.label)

    def _current_stamp(self) -> tuple[int, int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ino

    def check_unchanged(self) -> None:
        if not self.path.exists() or self._current_stamp() != self._stamp:
            raise OSError(f"{self.label} changed while it was being read; try again once it is complete")


def _paths(pattern: str) -> list[Path]:
    if "://" in pattern:
        raise ValueError(f"'{printable(pattern)}' is an address; download it, and give the local path")
    path = Path(pattern).expanduser()
    if path.is_dir():
        example = printable(path / "*.parquet")
        raise IsADirectoryError(f"'{printable(path)}' is a folder; name its files, as in '{example}'")
    if path.exists():
        return [path]
    found = [Path(name) for name in sorted(glob.glob(str(path), recursive=True)) if os.path.isfile(name)]
    if not found:
        raise FileNotFoundError(f"no file matches '{printable(pattern)}'")
    return found


def locate(source: Source) -> list[File]:
    """The files in the order given, those of a glob by name. A file that is named twice is read once."""
    patterns = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not patterns:
        raise ValueError("the list of files is empty")
    files: dict[Path | None, File] = {}
    for pattern in dict.fromkeys(os.fspath(pattern) for pattern in patterns):
        if pattern == "-":
            files[None] = File.copied(sys.stdin.buffer, "standard input")
            continue
        for path in _paths(pattern):
            label = f"'{printable(path)}'"
            if path.is_file():
                files.setdefault(path.resolve(), File(path, label))
            else:  # a pipe
                with path.open("rb") as stream:
                    files[path] = File.copied(stream, label)
    return list(files.values())
