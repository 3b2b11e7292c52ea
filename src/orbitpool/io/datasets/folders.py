"""Finding the images in folders, and saying what else was there."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike
from orbitpool.io.datasets.listing import Listing, dangling, is_clutter, is_zarr
from orbitpool.io.images.reading import files_of, is_image_name


def is_image(name: str) -> bool:
    return not is_clutter(name) and is_image_name(name)


def check_exists(path: PathLike) -> None:
    if not Path(path).exists():
        if Path(path).is_symlink():
            raise dangling(path)
        raise InputError(f"Can't read {path}: there is no such file or folder.")


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_symlink() or entry.is_dir()]
    return [
        folder / name for name in sorted(names) if not (is_clutter(name) or is_zarr(name)) and (folder / name).is_dir()
    ]


def has_loose_images(folder: Path) -> bool:
    """Whether there are images in the folder itself, rather than in its subfolders."""
    with os.scandir(folder) as entries:
        return any(is_zarr(entry.name) or (is_image(entry.name) and Path(entry).is_file()) for entry in entries)


def one_file_an_image(paths: Sequence[str]) -> tuple[list[str], set[Path]]:
    """The paths with only the first file of each multi-file image, and all the files of such images."""
    members: set[Path] = set()
    chosen: dict[str | Path, str] = {}
    for path in paths:
        files = files_of(path)
        if len(files) == 1:
            chosen[path] = path
            continue
        members.update(file.absolute() for file in files)
        first = files[0].absolute()
        # Another file stands for the image if the first one is not listed, so that the image is never lost.
        if first not in chosen or first == Path(path).absolute():
            chosen[first] = path
    return list(chosen.values()), members


def examples(names: Sequence[str]) -> str:
    """The first two names, for a message."""
    return ", ".join([*names[:2], "..."] if len(names) > 2 else names)


def describe_files(paths: Iterable[str], root: PathLike) -> str:
    """Count files by suffix, commonest first: `5 .mrc files (cat/0.mrc, cat/1.mrc, ...), 1 .txt file (notes.txt)`."""
    by_kind: dict[str, list[str]] = {}
    for path in map(Path, paths):
        compressed = path.suffix.lower() in (".gz", ".bz2", ".xz")
        kind = "".join(path.suffixes[-2:]) if compressed else path.suffix
        by_kind.setdefault(kind.lower(), []).append(path.relative_to(root).as_posix())
    phrases = []
    for kind, names in sorted(by_kind.items(), key=lambda item: -len(item[1])):
        files = "file" if len(names) == 1 else "files"
        what = f"{kind} {files}" if kind else f"{files} with no suffix"
        phrases.append(f"{len(names)} {what} ({examples(names)})")
    if len(phrases) > 12:  # Numbered suffixes would otherwise fill the screen.
        phrases[10:] = [f"files of {len(phrases) - 10} other kinds"]
    return ", ".join(phrases)


def checked_images(listing: Listing, *, in_use: Iterable[Path] = ()) -> list[str]:
    """A listing's images. One warning names the files that were skipped, other than those `in_use`."""
    listing.refuse_dangling_folders()
    images, members = one_file_an_image(listing.all_images())
    used = members | {path.absolute() for path in in_use}
    skipped = [path for path in listing.skipped if not used or Path(path).absolute() not in used]
    root, kinds = listing.root or ".", describe_files(skipped, listing.root)
    if not images:
        others = f", only {kinds}" if kinds else ""
        raise InputError(f"{root} holds no images (PNG, JPEG, TIFF, BMP, GIF, WebP or FITS){others}.")
    notes = [f"Skipped {kinds} in {root}: orbitpool doesn't read such files as images."] if kinds else []
    if links := ["/".join(names) for names in (*listing.loops, *listing.aliases)]:
        notes.append(f"Skipped the links that lead back into {root} ({examples(links)}).")
    if notes:
        warnings.warn(" ".join(notes), stacklevel=3)
    return images


def without_repeats(lists: Sequence[list[str]]) -> list[str]:
    """The lists joined, without the paths that an earlier list already has."""
    if len(lists) == 1:
        return lists[0]
    joined, seen = [], set[str]()
    for paths in lists:
        keys = list(map(os.path.abspath, paths))
        joined += [path for path, key in zip(paths, keys, strict=True) if key not in seen]
        seen.update(keys)
    return joined


def find_images(inputs: Iterable[PathLike]) -> list[str]:
    """The files given, and the images at any depth under the folders given. Paths start as they were given."""
    names = [os.fspath(given) for given in inputs]
    for name in names:
        check_exists(name)
    folders = {name for name in names if Path(name).is_dir() and not is_zarr(name)}
    files = set(one_file_an_image([name for name in names if name not in folders])[0])
    return without_repeats(
        [
            checked_images(Listing(name)) if name in folders else [name]
            for name in names
            if name in folders or name in files
        ]
    )
