"""Moves a verified export to its destination, replacing nothing but an earlier export."""

import shutil
import tempfile
from pathlib import Path

from keras_duel.inference.manifest import compute_checksums, get_manifest_path, read_manifest


def _is_unmodified_export(path: Path) -> bool:
    try:
        return read_manifest(path).sha256 == compute_checksums(path)
    except ValueError:
        return False


def check_destination(path: Path, versioned: bool, writes_directory: bool) -> None:
    if versioned:
        if path.is_file() or (path / "saved_model.pb").exists():
            raise FileExistsError(
                f"Versions need their own directory, and {path} is a file or an unversioned model. "
                "Choose another path."
            )
        return
    if writes_directory and path.is_dir() and not any(path.iterdir()):
        return
    if path.exists() and (path.is_dir() != writes_directory or not _is_unmodified_export(path)):
        raise FileExistsError(
            f"{path} is not an unmodified earlier export, so it was not replaced. Remove it, "
            "choose another path or, for a directory of versions, set versioned."
        )
    if not path.exists() and not writes_directory and get_manifest_path(path).exists():
        try:
            read_manifest(path)
        except ValueError:
            raise FileExistsError(
                f"{get_manifest_path(path)} exists and is not an export manifest. Remove it or "
                "change `path`."
            ) from None


def commit_export(export: Path, path: Path, versioned: bool) -> Path:
    """Copies to the destination's disk under a hidden name, then renames. Returns the result."""
    check_destination(path, versioned, export.is_dir())
    parent = path if versioned else path.parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=parent) as staging:
        staged = Path(shutil.move(export, Path(staging, "new")))
        if staged.is_file():
            staged_manifest = Path(shutil.move(get_manifest_path(export), staging))
            staged.replace(path)
            staged_manifest.replace(get_manifest_path(path))
            return path
        if versioned:
            versions = [int(entry.name) for entry in path.iterdir() if entry.name.isdecimal()]
            return staged.rename(path / str(max(versions, default=0) + 1))
        backup = path.rename(Path(staging, "old")) if path.exists() else None
        try:
            return staged.rename(path)
        finally:
            if backup and not path.exists():
                backup.rename(path)
