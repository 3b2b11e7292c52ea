"""The part of `orbitpool train` for models that answer for a whole image: training, updating and setting a recall."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.inputs import Labelled, Reading, unlabelled
from orbitpool.cli.output import show, table
from orbitpool.cli.scores import show_estimate
from orbitpool.errors import InputError

if TYPE_CHECKING:
    from orbitpool.estimators.image_predictor import ImagePredictor
    from orbitpool.runtime.checkpoints import Checkpoints


@dataclass(frozen=True)
class ImageTraining:
    """The options of `train` that a segmenter has no use for."""

    start: Annotated[
        Path | None, Option("--from", help="Update this model with DATA, in seconds, instead of training a new one.")
    ] = None
    extra_images: Annotated[
        list[str] | None, Option(help="A folder of unlabelled images to learn from too. It may be repeated.")
    ] = None
    recall: Annotated[
        list[str] | None, Option(help="CLASS=0.95: find this share of a class, at the cost of false alarms.")
    ] = None
    folds: Annotated[int | None, Option(help="Also cross-validate a classifier with this many folds.")] = None

    def given(self) -> dict[str, object]:
        return {
            "--from": self.start,
            "--extra-images": self.extra_images,
            "--recall": self.recall,
            "--folds": self.folds,
        }

    def _wanted_recalls(self, model: "ImagePredictor", labels: Any) -> dict[str, float]:
        """Checked before the training, so that a slip costs no time."""
        from orbitpool.estimators.image_predictor import ImageClassifier
        from orbitpool.targets.recall import check_recall

        o.refuse_unused("this task", {"--recall": self.recall and not isinstance(model, ImageClassifier)})
        wanted = {}
        for text in self.recall or ():
            name, equals, share = text.rpartition("=")
            if not equals:
                raise InputError(f"--recall takes a class and a share, such as defect=0.95, not {text!r}.")
            wanted[name] = o.numbers(share.replace(",", "."), float, "--recall")[0]
            check_recall(name, wanted[name])
            model.target_type.learn([*labels, *map(str, getattr(model, "classes_", ()) if self.start else ())]).encode(
                [name]
            )
        return wanted

    def _update(self, model: Any, data: Labelled, extra: dict[str, object]) -> None:
        from orbitpool.io.datasets.sorted_copies import folder_name

        o.refuse_unused("--from", {"--folds": self.folds})
        by_folder = {folder_name(name): name for name in getattr(model, "classes_", ())}
        model.update(data.images, [by_folder.get(str(label), label) for label in data.y], groups=data.groups, **extra)
        show(table(model.target_.training_summary()))
        show_estimate("Held-out", model.estimate_)
        if model.estimate_:
            show("After an update this is likely too low: it counts earlier answers, and suggested images are hard.")

    def _fit(self, model: Any, data: Labelled, checkpoints: "Checkpoints", extra: dict[str, object]) -> None:
        import orbitpool as op
        from orbitpool.inference.jobs import input_files
        from orbitpool.io.datasets.sorted_copies import were_suggested
        from orbitpool.runtime.processes import processes

        show(table(model.target_type.learn(data.y).training_summary()))
        if data.groups is not None:
            show(f"They come from {len(set(data.groups))} groups, each of which is held out whole or not at all.")
        if self.folds is not None:
            o.refuse_unused("several processes", {"--folds": processes() > 1})
            estimate = op.cross_validate(model, data.images, data.y, folds=self.folds, groups=data.groups)
            show_estimate("Cross-validated", estimate)
        model.fit(data.images, data.y, groups=data.groups, checkpoints=checkpoints, **extra)
        show_estimate("Held-out", model.estimate_)
        if model.estimate_ and were_suggested(input_files(model.as_images(data.images))):
            show(
                "That holds for images like these, some of which were suggested for being hard. For the accuracy on "
                "your collection, which is likely higher, label a random sample and run `orbitpool evaluate`."
            )

    def run(self, model: Any, data: Labelled, reading: Reading, checkpoints: "Checkpoints") -> None:
        if not hasattr(model, "update"):
            o.refuse_unused("a model of patch codes", {"--from": self.start, "--extra-images": self.extra_images})
        wanted, extra = self._wanted_recalls(model, data.y), dict[str, object]()
        if self.extra_images:
            extra["unlabelled"] = unlabelled(model, self.extra_images, reading, None, fitting=not self.start)
        if self.start:
            self._update(model, data, extra)
        else:
            self._fit(model, data, checkpoints, extra)
        if wanted:
            model.require_recall(wanted)
        for threshold in getattr(model.target_, "thresholds", ()):
            show(str(threshold))
