"""Finding each image's mask among the files of a folder."""

import filecmp
import re
import warnings
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from orbitpool.errors import InputError, check_choice
from orbitpool.io.atomic import PathLike
from orbitpool.io.datasets.divisions import split_folder
from orbitpool.io.datasets.folders import check_exists, find_images
from orbitpool.io.datasets.listing import Listing
from orbitpool.io.masks import names
from orbitpool.io.masks.drawings import find_drawings
from orbitpool.io.outlines.drawing import Drawing, is_drawing

Missing = Literal["error", "empty", "skip"]
_YOLO = "images", "labels"  # Its two folders, each of which may be divided into `train` and `val`.
_DEFECT_FREE_FOLDER = re.compile(r"(^|/)(good|ok|normal|flawless|defect[_ -]?free|no[_ -]?defects?)/")


def _sorted_files(images: Path, masks: Path) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """The images and the possible masks, each path with its key; and other programs' files among the images."""
    image_keys = {path: names.key_of(path, images) for path in find_images([images])}
    if images.samefile(masks):
        derived = names.derived_keys(list(image_keys.values()))
        mask_keys = {path: key for path, key in image_keys.items() if key in derived or names.is_marked_as_mask(key)}
        return {path: key for path, key in image_keys.items() if path not in mask_keys}, mask_keys, []
    mask_keys = {path: names.key_of(path, masks) for path in find_images([masks])}
    resolved = {Path(path).resolve() for path in mask_keys}  # The folder of masks may lie in that of the images.
    image_keys = {path: key for path, key in image_keys.items() if Path(path).resolve() not in resolved}
    # A file such as `a_color` is an image in its own right if it has a mask of its own.
    with_mask = {
        form
        for key in mask_keys.values()
        for form in (key, names.without_role(key))
        if not names.is_marked_as_mask(form)
    }
    derived = names.derived_keys(list(image_keys.values())) - with_mask
    others = [path for path, key in image_keys.items() if key in derived]
    return {path: key for path, key in image_keys.items() if key not in derived}, mask_keys, others


def _choose(image: str, groups: list[list[str]]) -> str | None:
    """The one mask in the best group of candidates."""
    if len({path for group in groups for path in group}) > 1:  # Some programs save a copy of the image by its mask.
        groups = [[path for path in group if not filecmp.cmp(image, path, shallow=False)] for group in groups]
    best = next((group for group in groups if group), [])
    if len(best) > 1 and len(best := names.of_first_annotator(best)) > 1:
        raise InputError(
            f"The image {image} has two masks, {best[0]} and {best[1]}. Keep one kind of mask in the --masks folder."
        )
    return best[0] if best else None


def _defect_free(image_keys: dict[str, str], found: dict[str, Any], unused: dict[str, str]) -> set[str]:
    """The images in folders such as `good` for which no masks were drawn, as is usual in inspection."""
    folders = {path: key[: word.end()] for path, key in image_keys.items() if (word := _DEFECT_FREE_FOLDER.search(key))}
    # A mask that bears an image's name, but lies in another folder, shows that the image was meant to have one.
    strays = {names.without_role(key).rpartition("/")[2] for key in unused.values()}
    annotated = {
        folder
        for path, folder in folders.items()
        if found[path] is not None or names.without_role(image_keys[path]).rpartition("/")[2] in strays
    }
    return {path for path, folder in folders.items() if folder not in annotated}


def _report(paths: list[str], what: str) -> None:
    if paths:
        listed = ", ".join(paths[:3]) + (", ..." if len(paths) > 3 else "")
        warnings.warn(f"Left out {what} ({len(paths)}): {listed}", stacklevel=3)


def _without(found: dict[str, Any], lacking: list[str], masks: Path, missing: Missing) -> dict[str, Any]:
    """The pairs, after doing what `missing` says about the images that are `lacking` a mask."""
    if lacking and missing == "error":
        raise InputError(
            f"The image {lacking[0]} has no mask in {masks} ({len(lacking)} of {len(found)} images have none). Give "
            "each mask its image's name, or pass --missing-masks empty if they show only background, or "
            "--missing-masks skip to leave them out."
        )
    skipped = set(lacking if missing == "skip" else ())
    _report(sorted(skipped), "images that have no mask")
    return {path: mask for path, mask in found.items() if path not in skipped}


def _mask_images(images: Path, masks: Path, files: list[str]) -> bool:
    """Whether masks that are images come before these files of outlines. What other programs made of images doesn't."""
    if not Listing(masks).all_images():
        return False
    image_keys, mask_keys, _ = _sorted_files(images, masks)
    if not all(path.lower().endswith(".txt") for path in files):  # A .txt may be mere notes.
        mask_keys = {path: key for path, key in mask_keys.items() if not names.is_by_product(key)}
    groups = zip(image_keys, names.candidates(list(image_keys.values()), mask_keys), strict=True)
    return any(not filecmp.cmp(image, mask, shallow=False) for image, own in groups for mask in chain(*own))


def _pair_drawings(images: Path, masks: Path, split: str, missing: Missing) -> dict[str, Drawing | None]:
    """Each image's outlines. It is empty if masks that are images come first, or if no image has outlines."""
    if images.is_dir() and masks.is_dir() and images.samefile(masks) and all((images / n).is_dir() for n in _YOLO):
        inner_images, inner_masks = (split_folder(images / name, split) for name in _YOLO)
        return _pair_drawings(inner_images, inner_masks, split, missing)
    if not (files := [*filter(is_drawing, Listing(masks).skipped if masks.is_dir() else [str(masks)])]):
        return {}
    check_exists(masks)
    root = images if images.is_dir() else images.parent
    with warnings.catch_warnings(action="ignore"):  # Files of outlines are no images, but they aren't skipped.
        keys = {path: names.key_of(path, root) for path in find_images([images])}
        outranked = images.is_dir() and masks.is_dir() and _mask_images(images, masks, files)
    if outranked:
        with suppress(InputError):
            passed = {own.path for own in find_drawings(keys, files, masks)[0].values()}
            _report(sorted(passed), "outlines, since masks that are images come first")
        return {}
    (drawings, unused), derived = find_drawings(keys, files, masks), names.derived_keys(list(keys.values()))
    if not drawings:
        if masks.is_file():
            raise InputError(f"{masks} has outlines for none of the images in {images}: no file name matches.")
        return {}
    found = {path: drawings.get(path) for path, key in keys.items() if path in drawings or key not in derived}
    defect_free = _defect_free({path: keys[path] for path in found}, found, unused)
    found = _without(found, [path for path in found if not (found[path] or path in defect_free)], masks, missing)
    _report(list(unused), "outlines that have no image, or whose image has others")
    return found


def pair_masks(
    images: PathLike, masks: PathLike, *, split: str = "train", missing: Missing = "error"
) -> tuple[list[str], list[Any]]:
    """The image files, and the mask of each: its namesake, or one whose name adds a word such as `_mask`.

    Where no name matches at all, as with `21_training` and `21_manual1`, the numbers in the names are used.
    Files that are left out, such as masks without an image, are reported in a warning. Where no image has a mask that
    is an image, files of outlines are looked for: Fiji's, QuPath's or other GeoJSON, LabelMe's, COCO's and YOLO's.

    Parameters
    ----------
    split
        Of folders that hold `train` and `test`, the one to read.
    missing
        What to do with an image that has no mask. `"empty"` gives it the mask `None`, which a segmenter takes as all
        background, and `"skip"` leaves it out. A folder such as `good` that has no masks always counts as empty.
    """
    check_choice("missing", missing, Missing)
    images, masks = split_folder(Path(images), split), split_folder(Path(masks), split)
    if drawn := _pair_drawings(images, masks, split, missing):
        return list(drawn), list(drawn.values())
    if not (images.is_dir() and masks.is_dir()):
        image_paths, mask_paths = find_images([images]), find_images([masks])
        if images.is_dir() or masks.is_dir():
            raise InputError(f"{images} and {masks} must both be folders or both be files.")
        return image_paths, [*mask_paths]
    image_keys, mask_keys, others = _sorted_files(images, masks)
    if not image_keys:
        raise InputError(f"{images} holds masks but no images.")
    groups = names.candidates(list(image_keys.values()), mask_keys)
    found = {path: _choose(path, choices) for path, choices in zip(image_keys, groups, strict=True)}
    used = set(found.values()) - {None}
    if not used:
        raise InputError(
            f"The image {next(iter(found))} has no mask in {masks}, nor has any other. "
            "A mask is an image file with its image's name, or that name and _mask; or a file of outlines so named."
        )
    unused = {path: key for path, key in mask_keys.items() if path not in used}
    orphans = {path: key for path, key in unused.items() if not names.is_by_product(key)}
    defect_free = _defect_free(image_keys, found, orphans)
    lacking = [path for path, mask in found.items() if mask is None and path not in defect_free]
    found = _without(found, lacking, masks, missing)
    _report(list(orphans), "masks that have no image, or whose image has another mask")
    _report(others + [path for path in unused if path not in orphans], "files that other programs made from the images")
    return list(found), list(found.values())
