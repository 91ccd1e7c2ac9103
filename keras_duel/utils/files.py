"""Atomic, durable writes, directory locks, and read errors that name the file."""

import contextlib
import errno
import json
import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

_RENAME_TIMEOUT_SECONDS = 5


def parse_path(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser()


def rename_with_retry(source: Path, destination: Path) -> None:
    """Replaces `destination`. Windows refuses that while another process is reading either path."""
    deadline = time.monotonic() + _RENAME_TIMEOUT_SECONDS
    while True:
        try:
            source.replace(destination)
            return
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


@contextlib.contextmanager
def wrap_write_errors(path: Path, other_errors: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Raises an OSError that names `path` for a failed write, which may be in `other_errors`."""
    error_types: tuple[type[Exception], ...] = OSError, *other_errors
    try:
        yield
    except error_types as error:
        if isinstance(error, FileExistsError) or getattr(error, "filename", None) == str(path):
            raise
        code, reason = getattr(error, "errno", None), getattr(error, "strerror", None) or error
        raise OSError(code or errno.EIO, f"Writing failed ({reason})", str(path)) from error


def sync_to_disk(path: Path) -> None:
    """Waits until a file, or a directory's entries, is on the disk."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which then atomically replaces `path`."""
    temporary_path = path.with_name(f".draft-{path.name}")
    try:
        with wrap_write_errors(path):
            yield temporary_path
            sync_to_disk(temporary_path)
            rename_with_retry(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


@contextlib.contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is missing or damaged ({error}). Restore it from a copy, or load an earlier "
            "directory under checkpoints/."
        ) from error


def acquire_lock(directory: Path) -> contextlib.AbstractContextManager[Any]:
    """Locks a directory for writing. The operating system releases the lock if the process dies."""
    try:
        return filelock.FileLock(directory / ".lock", timeout=0, is_singleton=True).acquire()
    except filelock.Timeout:
        raise RuntimeError(
            f"Another process is writing to {directory}. Stop it, or choose another directory."
        ) from None
