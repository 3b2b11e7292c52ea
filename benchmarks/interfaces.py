"""Prediction through the command, Python and ONNX, for one image and for many; and the report's size."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from timing import race, timed

import orbitpool as op

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="an .npz with train_images, train_labels, test_images and test_labels")
parser.add_argument("--images", type=int, default=10_000)
args = parser.parse_args()
images, labels = (part[: args.images] for part in op.read_dataset(args.data, split="test")[:2])
model = op.TIPoolClassifier(op.rotations(4), backbone="compact", effort="quick", random_state=0)
model.fit(*(part[:300] for part in op.read_dataset(args.data)[:2]))


def command(*arguments):
    subprocess.run([sys.executable, "-m", "orbitpool", *arguments], check=True, capture_output=True)


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "many").mkdir()
    paths = [folder / "many" / f"{index}.png" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    model.save(folder / "model")
    op.export_onnx(model, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    raw = np.moveaxis(images.reshape(*images.shape[:3], -1), -1, 1).astype(np.float32)
    print(f"--help: {race({'help': lambda: command('--help')})['help']:.2f} s")
    for count, given in (1, paths[0]), (len(images), folder / "many"):
        ways = {
            "ONNX": lambda n=count: [session.run(None, {"images": x}) for x in np.array_split(raw[:n], -(-n // 16))],
            "Python, arrays": lambda n=count: model.predict_proba(images[:n]),
            "Python, files": lambda n=count: model.predict_proba(paths[:n]),
        }
        seconds = {way: race({way: f}, 20)[way] if count == 1 else timed(f)[1] for way, f in ways.items()}
        seconds["command"] = timed(command, "predict", folder / "model", given, "-o", folder / f"{count}.csv")[1]
        print(f"{count} images: " + ", ".join(f"{way} {time:.4f} s" for way, time in seconds.items()))
    _, seconds = timed(op.report.write_report, model, paths, labels, folder / "report.html")
    print(f"report on {len(paths)} images: {(folder / 'report.html').stat().st_size / 1e6:.2f} MB in {seconds:.0f} s")
