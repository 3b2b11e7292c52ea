"""Cleaning up typed class labels, and recognising labels that are measurements rather than classes."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from orbitpool.errors import InputError
from orbitpool.io.datasets.folders import examples

# With more different numbers than this, a column is suspected of holding measurements. Grading scales have fewer.
MOST_GRADES = 20
_MISSING = {"na", "n/a", "n.a.", "nan", "<na>", "null", "?"}
_QUANTITY = re.compile(r"[<>~]? ?([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?) ?(%|°c?|[nµμumck]?[mgls][23²³]?|px)?")


class Labelled(NamedTuple):
    """The files, labels and groups of one part of a data set."""

    files: list[str]
    labels: list[str]
    groups: list[str] | None = None
    shared_groups: Set[str] = frozenset()  # The groups that have both training and test images.


def tidy(text: str, *, spaces: bool = True) -> str:
    """Text with accents composed as on Windows and Linux and, if asked, without stray or invisible spaces."""
    text = unicodedata.normalize("NFC", text)
    return " ".join(text.replace("\u200b", "").replace("\ufeff", "").split()) if spaces else text


def _differ_by_typing(spellings: Sequence[str]) -> bool:
    """Whether these spellings are one class typed in different ways, as `Cat` and `cat` are.

    Case has a meaning in `A` and `a`, and in genotypes such as `Aa` or `AaBb`.
    """
    if not any(map(str.isalpha, spellings[0])):
        return True
    usual = all(text in (text.lower(), text.upper(), text.capitalize(), text.title()) for text in spellings)
    letters = re.findall(r"[^\W\d_]", spellings[0].lower())
    return usual and len(letters) > 1 and letters[::2] != letters[1::2]


def one_spelling(labels: Sequence[str], source: Path) -> list[str]:
    """The labels with each class under its commonest spelling, and a warning wherever there were several."""
    alike: dict[str, list[str]] = {}
    for label, _ in Counter(labels).most_common():
        alike.setdefault(re.sub(r"^(-?\d+)\.0+$", r"\1", label.casefold()), []).append(label)
    renamed: dict[str, str] = {}
    merged, kept = [], []
    for spellings in (spellings for spellings in alike.values() if len(spellings) > 1):
        if _differ_by_typing(spellings):
            renamed |= dict.fromkeys(spellings, spellings[0])
            merged += [f"{other!r} as {spellings[0]!r}" for other in spellings[1:]]
        else:
            kept.append(" and ".join(map(repr, spellings)))
    if merged:
        warnings.warn(f"{source} spells a class in several ways. Read {', '.join(merged)}.", stacklevel=2)
    if kept:
        warnings.warn(f"{source} has separate classes that differ only by case: {examples(kept)}.", stacklevel=2)
    return [renamed.get(label, label) for label in labels]


def warn_of_missing_labels(counts: Mapping[str, int], source: Path) -> None:
    """Warn of labels such as `NA`. R writes it for a missing value, but it may be North America, so it is kept."""
    if found := [f"{label!r} ({count})" for label, count in counts.items() if label.lower() in _MISSING]:
        warnings.warn(
            f"{source} has rows labelled {', '.join(found)}, which is read as a class. "
            "If it means that the label is missing, delete those rows.",
            stacklevel=2,
        )


def refuse_measurements(counts: Mapping[str, int], source: str, *, overruled_by: str | None) -> None:
    """Refuse labels that are measured numbers rather than classes. `counts` has each label's number of images.

    A doubtful case is refused only if there is an option, `overruled_by`, with which the user can insist.
    """
    matches = {label: _QUANTITY.fullmatch(label.lower()) for label in counts if label.lower() not in _MISSING}
    values = [float(match[1].replace(",", ".")) for match in matches.values() if match]
    if not values or len(values) < 0.9 * len(matches):  # A few cells such as "too small" don't make it text.
        return
    whole, many = all(value.is_integer() for value in values), len(values) > MOST_GRADES
    singles = sum(counts[label] == 1 for label in matches)
    mostly_single = singles > sum(counts.values()) / 2
    if whole:  # Class numbers run from 0 or 1 with few gaps, or else nearly every one of them is used repeatedly.
        numbering = min(values) in (0, 1) and len(values) >= 0.9 * max(values)
        plain = many and mostly_single and not numbering
        doubtful = many and (singles == len(matches) if numbering else singles >= 0.1 * len(values))
    else:
        plain = many and singles > len(values) / 2
        doubtful = many or (len(values) > 5 and mostly_single and not all((2 * v).is_integer() for v in values))
    if plain or (doubtful and overruled_by):
        insist = "" if plain else f" If they really are classes, pass {overruled_by}."
        raise InputError(
            f"{source} looks like measurements, not classes: {len(values)} different numbers "
            f"({examples(list(matches))}) for {sum(counts.values())} images. "
            f"Sort them into a few classes, or choose other labels.{insist}"
        )
