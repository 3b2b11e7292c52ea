"""Finding each image's mask among the files of a folder."""

import filecmp
import re
import warnings
from pathlib import Path
from typing import Any, Literal

from orbitpool.errors import InputError, check_choice
from orbitpool.io.atomic import PathLike
from orbitpool.io.datasets.divisions import split_folder
from orbitpool.io.datasets.folders import find_images
from orbitpool.io.datasets.listing import Listing
from orbitpool.io.masks import names
from orbitpool.io.masks.drawings import find_drawings
from orbitpool.io.outlines.drawing import Drawing, is_drawing

Missing = Literal["error", "empty", "skip"]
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


def _defect_free(image_keys: dict[str, str], found: dict[str, str | None], unused: dict[str, str]) -> set[str]:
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


def _has_mask_images(images: Path, masks: Path) -> bool:
    if not (images.is_dir() and masks.is_dir()):
        return not (masks.is_file() and is_drawing(masks))
    if not (listing := Listing(masks)).all_images():
        return False
    if not any(map(is_drawing, listing.skipped)):
        return True
    image_keys, mask_keys, _ = _sorted_files(images, masks)
    return any(names.candidates(list(image_keys.values()), mask_keys))


def _drawings(images: Path, masks: Path) -> dict[str, Drawing | None]:
    """Each image's outlines. It is empty if masks that are images are at hand, or if no image has outlines."""
    with warnings.catch_warnings(action="ignore"):  # Files of outlines are no images, but they aren't skipped.
        if _has_mask_images(images, masks):
            return {}
        root = images if images.is_dir() else images.parent
        keys = {path: names.key_of(path, root) for path in find_images([images])}
    drawings, derived = find_drawings(keys, masks), names.derived_keys(list(keys.values()))
    if not drawings and masks.is_file():
        raise InputError(f"{masks} has outlines for none of the images in {images}: no file name matches.")
    originals = [path for path, key in keys.items() if path in drawings or key not in derived]
    return {path: drawings.get(path) for path in originals} if drawings else {}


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
    if drawn := _drawings(images, masks):
        drawn = _without(drawn, [path for path, drawing in drawn.items() if drawing is None], masks, missing)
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
            "A mask is an image file with its image's name, or that name and _mask."
        )
    unused = {path: key for path, key in mask_keys.items() if path not in used}
    orphans = {path: key for path, key in unused.items() if not names.is_by_product(key)}
    defect_free = _defect_free(image_keys, found, orphans)
    lacking = [path for path, mask in found.items() if mask is None and path not in defect_free]
    found = _without(found, lacking, masks, missing)
    _report(list(orphans), "masks that have no image, or whose image has another mask")
    _report(others + [path for path in unused if path not in orphans], "files that other programs made from the images")
    return list(found), list(found.values())
