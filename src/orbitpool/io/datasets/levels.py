"""Which level of nested folders names the classes, and which names their sources: sites, plates or patients."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.datasets.folders import examples
from orbitpool.io.datasets.listing import Names

_SOURCE_WORDS = (
    "site|cent(?:er|re)|hospital|clinic|lab|station|location|region|scanner|microscope|camera|cohort|study|"
    "plate|well|dish|slide|section|field|fov|position|pos|scene|plot|sample|specimen|"
    "patient|subject|sub|case|donor|participant|animal|mouse|"
    "day|week|month|year|date|session|visit|batch|run|round|experiment|exp|replicate|rep|trial|fold|part|set"
)
_SOURCE = re.compile(rf"(^|[^a-z])({_SOURCE_WORDS})([_ .#-]*\d|[_ .-]?[a-z]\d*$)")
_PLACE = re.compile(r"(^|[^a-z])(site|cent(er|re)|hospital|clinic|lab|station|plate|patient|donor|batch)([^a-z]|$)")
_DATE = re.compile(r"(?<!\d)((19|20)\d\d[_.-]?[01]\d([_.-]?[0-3]\d)?|\d\d[_.-]\d\d[_.-](19|20)\d\d)(?!\d)")
_CLASS = re.compile(r"(class|label|category|grade|stage|type|score|level|species|digit)[_ .-]*\d+")


def _are_named_sources(names: Collection[str]) -> bool:
    """Whether all names suggest a source of images, such as `site1`, `Plate B`, `hospital_north` or a date."""
    lower = [name.lower() for name in names]
    return all(_SOURCE.search(name) or _PLACE.search(name) or _DATE.search(name) for name in lower)


def _are_classes(names: Collection[str]) -> bool:
    return all(_CLASS.fullmatch(name.lower()) for name in names)


def are_sources(names: Collection[str]) -> bool:
    """Whether sibling folders are named as sources, or differ only by a number, as `P01` and `P02` do."""
    patterns = {re.sub(r"\d+", "0", name.lower()) for name in names}
    numbered = len(names) > 1 and len(patterns) == 1 and "0" in min(patterns)
    wells = len(names) > 1 and all(re.fullmatch(r"[A-P]\d\d", name) for name in names)
    return _are_named_sources(names) or ((numbered or wells) and not _are_classes(names))


def _are_small_numbers(names: Collection[str]) -> bool:
    """Whether the names are small numbers that start from 0 or 1, which are as likely to be classes as sources."""
    return all(re.fullmatch(r"0|[1-9]\d?", name) for name in names) and ("0" in names or "1" in names)


def _are_amounts(names: Collection[str]) -> bool:
    """Whether the names are doses or times, such as `10uM` or `24h`, which are as likely to be classes as sources."""
    return all(re.fullmatch(r"[\d.,]+ ?[^\W\d]+", name) for name in names)


def _repeated_share(places: Collection[Names], level: int) -> float:
    """The share of the folders at `level` that have a namesake under another outer folder."""
    counts = Counter(name for _, name in {(place[0], place[level].casefold()) for place in places})
    return sum(count for count in counts.values() if count > 1) / counts.total()


def find_class_level(root: Path, places: Collection[Names]) -> int:
    """The level of the class folders, counted from 0, given the folders that hold images.

    `site1/cat` and `cat/site1` have the same shape, so only the names can tell them apart.
    """
    outer = {place[0] for place in places}
    nested = [place for place in places if len(place) > 1]
    from_sources = are_sources(outer) and not _are_small_numbers(outer) and not _are_amounts(outer)
    all_hold_images = all((name,) in places for name in outer)
    if len(outer) < 2 or not nested or _are_classes(outer) or (all_hold_images and not from_sources):
        return 0
    doubtful = None
    for level in range(1, min(map(len, nested))):
        inner = {place[level] for place in nested}
        if len(inner) < 2:
            continue
        repeated = _repeated_share(nested, level)
        numbered_classes = inner == {"0", "1"} or (
            "0" in inner and _are_small_numbers(inner) and _are_named_sources(outer)
        )
        could_be_classes = numbered_classes or not are_sources(inner)
        if from_sources and could_be_classes and (repeated or _are_classes(inner)):
            if not _are_named_sources(outer):
                warnings.warn(
                    f"In {root}, the numbered folders ({examples(sorted(outer))}) are read as groups, and those inside "
                    f"them ({examples(sorted(inner))}) as classes. For the outer ones, pass --class-level 1.",
                    stacklevel=2,
                )
            return level
        if could_be_classes:
            # One shared name among many, such as `misc`, is chance.
            unsure = repeated >= 0.5 or _are_named_sources(outer)
        else:  # Both levels are numbered, as in `day1/plate1`.
            unsure = repeated >= 0.5 and from_sources and (_are_named_sources(outer) or not _are_named_sources(inner))
        if unsure and doubtful is None:
            doubtful = level
    if doubtful is None:
        return 0
    inner_names = sorted({place[doubtful] for place in nested})
    raise InputError(
        f"In {root}, the classes could be the outer folders ({examples(sorted(outer))}) or those inside them "
        f"({examples(inner_names)}). Pass --class-level 1 for the outer ones, or --class-level {doubtful + 1}."
    )


def find_group_level(places: Collection[Names], class_level: int) -> int | None:
    """The level of the folders that name the images' sources. Some images may lie outside any such folder.

    It is the outermost one that divides the classes: any level above them, or one below that is named as sources are.
    Failing that, it is one at which each class has a single named source, so that none can be held out fairly.
    """
    one_for_each_class = None
    for level in range(max(map(len, places))):
        pairs = {(place[class_level], place[level]) for place in places if len(place) > level}
        classes, names = map(set, zip(*pairs, strict=True))
        if len(pairs) > len(classes) and (level < class_level or are_sources(names)):
            return level
        if level != class_level and len(names) > 1 and _are_named_sources(names) and one_for_each_class is None:
            one_for_each_class = level
    return one_for_each_class
