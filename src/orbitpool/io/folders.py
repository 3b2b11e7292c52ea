"""Finding images in folders, past what operating systems and notebooks leave there."""

import os
from collections.abc import Iterable
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike
from orbitpool.io.images import is_image_name


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def is_image(name: str) -> bool:
    return not is_clutter(name) and is_image_name(name)


def _is_zarr(path: PathLike) -> bool:
    """A folder that is one image."""
    return Path(path).suffix.lower() == ".zarr"


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name))


def loose_images(folder: Path) -> list[Path]:
    """Those in the folder itself."""
    return sorted(path for path in folder.iterdir() if is_image(path.name) and path.is_file())


def _refuse(error: OSError) -> None:
    raise InputError(f"Can't read {error.filename}: {error.strerror}.")


def images_under(folder: PathLike) -> list[str]:
    """Image files at any depth, sorted. Each path starts with `folder` as it was given."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, onerror=_refuse, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = sorted(f for f in folders if not is_clutter(f) and Path(parent, f).resolve() not in seen)
        names = sorted(filter(is_image, files))
        names += [name for name in folders if _is_zarr(name)]
        folders[:] = [name for name in folders if not _is_zarr(name)]
        found += [os.path.join(parent, name) for name in names]  # noqa: PTH118
    return found


def find_images(inputs: Iterable[PathLike]) -> list[str]:
    """The files given, and the images under the folders given."""
    found = []
    for given in inputs:
        if not Path(given).exists():
            raise InputError(f"Can't read {given}: there is no such file or folder.")
        images = images_under(given) if Path(given).is_dir() and not _is_zarr(given) else [os.fspath(given)]
        if not images:
            raise InputError(f"{given} holds no images (PNG, JPEG, TIFF, BMP, GIF, WebP or FITS).")
        found += images
    return found
