"""Links that would put an image in a data set twice, in two classes, or in both training and test."""

import os
from functools import cache
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.datasets.folders import is_image
from orbitpool.io.datasets.listing import Listing, dangling
from orbitpool.io.datasets.starts import Start


def drop_second_links(listing: Listing, labels: dict[str, str]) -> None:
    """Remove from `labels` the extra links to one file. Refuse a file that is linked into two classes."""
    if not listing.linked_images:
        return
    links, real_folder = set(listing.linked_images), cache(os.path.realpath)
    first: dict[Path, str] = {}
    for path in sorted(labels, key=links.__contains__):
        if path in links and not Path(path).exists():
            raise dangling(path)
        real = Path(path).resolve() if path in links else Path(real_folder(Path(path).parent), Path(path).name)
        # git-annex, DVC and Hugging Face link equal files to one stored copy, though they are separate images.
        if not is_image(real.name) or "annex" in real.parts:
            continue
        if (earlier := first.setdefault(real, path)) != path and labels.pop(path) != labels[earlier]:
            raise InputError(f"{path} and {earlier} are one file, linked into two classes. Remove one of them.")


def refuse_links_between_classes(listing: Listing, root: Path, level: int) -> None:
    for link, target in listing.aliases.items():
        if target in listing.images and min(len(link), len(target)) > level and link[level] != target[level]:
            raise InputError(
                f"{root.joinpath(*link)} is the same folder as {root.joinpath(*target)}, which puts its images in "
                "two classes. Remove the link."
            )


def refuse_links_to_other_parts(listing: Listing, start: Start) -> None:
    own = start.folder.resolve()
    others = {part.resolve(): part for part in start.other_parts if not own.is_relative_to(part.resolve())}
    for link in listing.linked_folders + listing.linked_images if others else []:
        target = Path(link).resolve()
        if inside := [part for real, part in others.items() if target.is_relative_to(real)]:
            raise InputError(f"The link {link} leads into {inside[0]}, which is not for training. Remove the link.")
