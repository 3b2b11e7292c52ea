"""How many of a saved cascade's labels change when an image changes a little, or when it is computed in float32.

"All of Φ" is the same trunks and last head without the cascade: 24 passes, in the pose that the image came in.
"""

import argparse
import copy
import io
import json
import tempfile
from pathlib import Path

import numpy as np
from classification_speed import fastest_peer
from PIL import Image
from scipy import ndimage
from timing import timed

import orbitpool as op
from orbitpool.nn.models import PooledNetwork


def compressed(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=75)
    return np.asarray(Image.open(file))


CHANGES = {
    "JPEG": compressed,
    "shift": lambda image: np.concatenate([image[:, :1], image[:, :-1]], axis=1),
    "25°": lambda image: ndimage.rotate(image, 25, reshape=False, order=1, mode="reflect"),
}


def changed_labels(model, images):
    before = model.predict(images)
    return {name: int((model.predict([*map(change, images)]) != before).sum()) for name, change in CHANGES.items()}


def without_cascade(model):
    plain, head = copy.copy(model), model.network_.head
    plain.network_ = PooledNetwork.with_head(model.network_.pools, head.weight, head.bias).eval()
    plain.fitted_ = model.fitted_.model_copy(update={"novelty": None})
    return plain


def beside_onnx(model, images):
    """Images of another size than the exported file takes are first resized for both."""
    import onnxruntime

    images = np.array([Image.fromarray(image).resize(model.export_size_[::-1]) for image in images])
    with tempfile.TemporaryDirectory() as folder:
        op.export_onnx(model, path := Path(folder) / "model.onnx")
        session = onnxruntime.InferenceSession(path)
    pixels = np.moveaxis(images.reshape(*images.shape[:3], -1), -1, 1).astype(np.float32)
    batches = np.array_split(pixels, -(-len(pixels) // 32))
    found, seconds = timed(lambda: np.concatenate([session.run(None, {"images": batch})[0] for batch in batches]))
    expected = model.predict_proba(images)
    peer = fastest_peer(list(images[:8]))
    differences = np.abs(found - expected).max(1)
    return {
        "labels": int((found.argmax(1) != expected.argmax(1)).sum()),
        "mean": round(float(differences.mean()), 4),
        "most": round(float(differences.max()), 3),
        "images/s": round(len(images) / seconds),
        "times the peer": round(timed(peer.predict_proba, list(images[:96]))[1] / 96 * len(images) / seconds, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", type=Path, help="a model, then its set's folder with test/; and so on")
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--onnx", action="store_true", help="compare with the exported file instead")
    options = parser.parse_args()
    for file, folder in zip(options.pairs[::2], options.pairs[1::2], strict=True):
        model, paths = op.load(file, device="cpu"), op.read_dataset(folder, split="test").images
        images = [op.read_image(paths[k]) for k in np.random.default_rng(0).permutation(len(paths))[: options.images]]
        if options.onnx:
            found = beside_onnx(model, images)
        else:
            found = {
                "cascade": changed_labels(model, images),
                "all of Φ": changed_labels(without_cascade(model), images),
            }
        print(json.dumps({"model": file.stem, "images": len(images)} | found, ensure_ascii=False), flush=True)
