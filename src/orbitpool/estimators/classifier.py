"""`TIPoolClassifier`."""

from typing import Self

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from orbitpool.estimators.image_predictor import ImageClassifier
from orbitpool.estimators.ti_pool import FittedTIPool, TIPoolEstimator
from orbitpool.io.images.sources import ImageInput


class TIPoolClassifier(ImageClassifier, TIPoolEstimator):
    """An image classifier whose features are maxima over transformed copies of the image.

    Images are an array (image, height, width[, channel]), or a list of arrays of any sizes, or of paths.

    Parameters
    ----------
    transforms
        The set Φ; `rotations(4) * flips()` by default.
    backbone
        `"auto"` (pretrained trunks), `"compact"` (from scratch, no download), `"paper"` (Table 1),
        `"patches"` (a `RegionPoolClassifier` sized by the effort), a timm model's name, the name of a backbone
        that you have registered, or a module that maps (batch, channel, height, width) to (batch, feature).
    effort
        `"quick"`, `"standard"` or `"thorough"`.
    finetune
        False keeps pretrained weights, or those of a module, as they are.
    regions
        How a pretrained trunk's maps are pooled over space: `"rings"`, `"average"` or `"learned"`.
    image_size
        The side, in pixels, that the trunks work at; by default chosen from the images.
    image_shape
        Accept flat rows, as other scikit-learn steps give them, as images of this shape.
    channels, channel_axis, projection
        Which channels to use; which axis of an unlabelled TIFF holds them; how to flatten a stack.
    device
        `"auto"`, `"cpu"`, `"cuda"` or `"mps"`.

    Attributes
    ----------
    classes_, estimate_, transforms_, network_
    """

    kind = "TIPoolClassifier"
    fitted_: FittedTIPool

    def update(
        self, X: ImageInput, y: ArrayLike, *, groups: ArrayLike | None = None, unlabelled: ImageInput | None = None
    ) -> Self:
        """See `TIPoolEstimator.update`. Thresholds from `require_recall` are set again for the new heads."""
        check_is_fitted(self)
        wanted = {rule.name: rule.wanted for rule in self.target_.thresholds}
        super().update(X, y, groups=groups, unlabelled=unlabelled)
        self.require_recall({name: share for name, share in wanted.items() if name in self.classes_.astype(str)})
        return self
