"""One walk through a folder, which finds its images, the other files, and links that are broken or circular."""

import os
from collections.abc import Collection
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike
from orbitpool.io.datasets.own_outputs import MANIFEST, listed_outputs
from orbitpool.io.images.reading import is_image_name

Names = tuple[str, ...]  # A folder in a listing, as the components of its path from the root.

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_CLUTTER |= {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
# A dangling link doesn't say what it led to. With one of these suffixes, it wasn't a folder of images.
_DOCUMENTS = (".txt", ".md", ".csv", ".tsv", ".xlsx", ".json", ".xml", ".yaml", ".yml", ".pdf", ".log", ".zip", ".py")


def is_clutter(name: str) -> bool:
    """Whether this is hidden, or was left by an operating system, a notebook or an open Office document."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER or name.endswith(":Zone.Identifier")


def is_zarr(path: PathLike) -> bool:
    """Whether this is the name of an OME-Zarr, a folder that counts as one image."""
    return os.fspath(path).rstrip("/\\").lower().endswith(".zarr")


def dangling(link: PathLike) -> InputError:
    """The error to raise for a link whose target is missing."""
    return InputError(
        f"The link {link} leads to {Path(link).readlink()}, which isn't there. Connect that drive, or remove the link."
    )


class Listing:
    """Everything under `root`, in sorted order, except the subfolders named in `without`.

    Masks that orbitpool wrote into a subfolder are left out.
    Links are followed, but each folder is listed once, and under its own name if it lies within `root`.
    Paths start with `root` as it was given; an empty one is the working directory.
    """

    def __init__(self, root: PathLike, *, without: Collection[str] = ()) -> None:
        self.root = os.fspath(root)
        self.images: dict[Names, list[str]] = {}  # Every folder has an entry, even one with no images.
        self.skipped: list[str] = []
        self.linked_images: list[str] = []
        self.linked_folders: list[str] = []
        self.dangling_folders: list[str] = []
        self.loops: list[Names] = []  # Links to one of their own ancestors.
        self.aliases: dict[Names, Names] = {}  # Maps a link to its target, where that folder is listed too.
        self._real_root = Path(root).resolve()
        self._own_outputs: set[Path] = set()
        self._visited: dict[Path, Names] = {}
        try:
            self._walk(self.root, (), self._real_root, without)
        except OSError as error:
            raise InputError(f"Can't read {error.filename}: {error.strerror}.") from None

    def all_images(self) -> list[str]:
        return [path for paths in self.images.values() for path in paths]

    def refuse_dangling_folders(self) -> None:
        if self.dangling_folders:
            raise dangling(self.dangling_folders[0])

    def _walk(self, folder: str, names: Names, real: Path, without: Collection[str] = ()) -> None:
        self._visited[real] = names
        prefix = os.path.join(folder, "")  # noqa: PTH118
        with os.scandir(folder or ".") as found:
            entries = {entry.name: entry for entry in found if entry.name == MANIFEST or not is_clutter(entry.name)}
        if entries.pop(MANIFEST, None) and names:  # Someone who gives the masks' own folder means those masks.
            self._own_outputs |= listed_outputs(folder).keys()
        if self._own_outputs:
            entries = {name: entry for name, entry in entries.items() if real / name not in self._own_outputs}
        images, stores, subfolders = [], [], []
        for name in sorted(entries.keys() - without):
            entry, path = entries[name], prefix + name
            if entry.is_symlink() and not os.path.exists(path):  # noqa: PTH110
                if is_image_name(name):  # It stays in the list, so that it is named when it can't be read.
                    images.append(path)
                    self.linked_images.append(path)
                else:
                    (self.skipped if name.lower().endswith(_DOCUMENTS) else self.dangling_folders).append(path)
            elif entry.is_dir():
                if is_zarr(name):
                    stores.append(path)
                else:
                    subfolders.append(name)
            elif is_image_name(name):
                images.append(path)
                if entry.is_symlink():
                    self.linked_images.append(path)
            else:
                self.skipped.append(path)
        self.images[names] = images + stores
        for name in subfolders:
            self._enter(prefix + name, (*names, name), real)

    def _enter(self, folder: str, names: Names, real_parent: Path) -> None:
        real = Path(folder).resolve()
        if real != real_parent / names[-1]:  # A symbolic link, or a junction on Windows.
            if real_parent.is_relative_to(real) or self._real_root.is_relative_to(real):
                self.loops.append(names)
                return
            if real.is_relative_to(self._real_root):
                own_place = real.relative_to(self._real_root).parts
                if not any(map(is_clutter, own_place)):
                    self.aliases[names] = own_place
                    return
            self.linked_folders.append(folder)
        if real in self._visited:
            self.aliases[names] = self._visited[real]
        else:
            self._walk(folder, names, real)
