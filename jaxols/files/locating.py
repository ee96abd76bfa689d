"""From what the user typed to the files that it means."""

import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import IO, TypeAlias
from urllib.parse import unquote

from jaxols.messages import printable

Source: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Kind(StrEnum):
    TEXT = "text"
    WORKBOOK = "a workbook"
    PARQUET = "Parquet"
    FEATHER = "Feather"
    STATA = "a Stata file"


_STARTS = {
    b"PAR1": Kind.PARQUET,
    b"ARROW1": Kind.FEATHER,
    b"<stata_dta>": Kind.STATA,
    b"PK\x03\x04": Kind.WORKBOOK,
    b"\xd0\xcf\x11\xe0": Kind.WORKBOOK,
}
_SUFFIXES = {".parquet": Kind.PARQUET, ".feather": Kind.FEATHER, ".arrow": Kind.FEATHER, ".dta": Kind.STATA}
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd", b"BZh": "bz2"}
_BOOKKEEPING = re.compile(r"_(temporary|SUCCESS|(common_|spark_)?metadata|(started|committed)_\d+)")


class File:
    """A file on disk that must stay as it was when it was found."""

    def __init__(self, path: Path, label: str, partition: Mapping[str, str] | None = None) -> None:
        """The `partition` holds the values of columns that are written only in the names of the file's folders."""
        self.path = path.absolute()
        self.label = label
        self.partition = partition or {}
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]
        with path.open("rb", buffering=0) as stream:
            start = stream.read(16)
        by_name = _SUFFIXES.get(path.suffix.lower(), Kind.TEXT)
        self.kind = next((kind for magic, kind in _STARTS.items() if start.startswith(magic)), by_name)
        self.compression = _COMPRESSIONS.get(start[:2]) or _COMPRESSIONS.get(start[:3])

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

    def damaged(self, error: Exception) -> ValueError:
        cause = printable(" ".join(str(error).split()))
        return ValueError(f"{self.label} is cut short, damaged or otherwise unreadable as {self.kind}: {cause}")

    def _current_stamp(self) -> tuple[int, int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ino

    def check_unchanged(self) -> None:
        if not self.path.exists() or self._current_stamp() != self._stamp:
            raise OSError(f"{self.label} changed while it was being read; try again once it is complete")


def _in_folder(folder: Path) -> dict[Path, dict[str, str]]:
    """The files of a Parquet data set, each with the columns that folders such as year=2024 give it."""
    import pyarrow.dataset

    if (folder / "_delta_log").exists():
        raise ValueError(f"'{printable(folder)}' is a Delta table, whose files hold old rows too; export it as Parquet")
    paths = sorted(map(Path, pyarrow.dataset.dataset(folder.absolute(), pyarrow.schema([]), "parquet").files))
    if not paths or File(paths[0], "").kind is not Kind.PARQUET:
        example = printable(folder / "*.csv")
        raise IsADirectoryError(
            f"'{printable(folder)}' is a folder, not only of Parquet; name files, as in '{example}'"
        )
    found = {}
    for path in (path.relative_to(folder.absolute()) for path in paths):
        pairs = [part.replace("=__HIVE_DEFAULT_PARTITION__", "=").split("=", 1) for part in path.parent.parts]
        found[folder / path] = {unquote(pair[0]): unquote(pair[1]) for pair in pairs if len(pair) == 2}
    return found


def _paths(pattern: str) -> dict[Path, dict[str, str]]:
    if "://" in pattern:
        raise ValueError(f"'{printable(pattern)}' is an address; download it, and give the local path")
    path = Path(pattern).expanduser()
    if path.is_dir():
        return _in_folder(path)
    if path.exists():
        return {path: {}}
    matches = [Path(name) for name in sorted(glob.glob(str(path), recursive=True)) if os.path.isfile(name)]
    # Spark leaves markers, and copies of unfinished parts, beside its data.
    found = [match for match in matches if not any(map(_BOOKKEEPING.fullmatch, {*match.parts} - {*path.parts}))]
    if not found:
        raise FileNotFoundError(f"no file matches '{printable(pattern)}'")
    return {match: {} for match in found}


def locate(source: Source) -> list[File]:
    """The files in the order given, those of a glob by name. A file that is named twice is read once."""
    patterns = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not patterns:
        raise ValueError("the list of files is empty")
    files: dict[Path | None, File] = {}
    for pattern in dict.fromkeys(os.fspath(pattern) for pattern in patterns):
        if pattern == "-":
            if sys.stdin is None:
                raise OSError("standard input is closed")
            files[None] = File.copied(sys.stdin.buffer, "standard input")
            continue
        for path, partition in _paths(pattern).items():
            label = f"'{printable(path)}'"
            if path.is_file():
                files.setdefault(path.resolve(), File(path, label, partition))
            else:  # a pipe
                with path.open("rb") as stream:
                    files[path] = File.copied(stream, label)
    return list(files.values())
