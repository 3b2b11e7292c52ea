"""Accuracy, time and memory of `RegionPoolClassifier` with default settings, on CIFAR as an .npz."""

import argparse

from timing import in_fresh_process, plain_epoch, resident_megabytes, timed

import orbitpool as op

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="an .npz with train_images, train_labels, test_images and test_labels")
parser.add_argument("--codes", type=int, nargs="+", default=[16, 200, 1600])
parser.add_argument("--augment", action="store_true", help="flips() * shifts(3)")
parser.add_argument("--regions", default="learned")
parser.add_argument("--device", default="cpu")
parser.add_argument("--unit", action="store_true", help="also give the time in plain epochs")
parser.add_argument("--plain-epoch", action="store_true", help=argparse.SUPPRESS)
args = parser.parse_args()
if args.plain_epoch:
    print(plain_epoch())
    raise SystemExit

unit = in_fresh_process(args.data, "--plain-epoch") if args.unit else None  # Apart, so its memory isn't counted.
augment = op.flips() * op.shifts(3) if args.augment else None
for codes in args.codes:
    model = op.RegionPoolClassifier(codes, regions=args.regions, augment=augment, device=args.device, random_state=0)
    _, seconds = timed(model.fit, *op.read_dataset(args.data)[:2])
    accuracy = model.score(*op.read_dataset(args.data, split="test")[:2])
    epochs = f" ({seconds / unit:.2f} plain epochs of {unit:.0f} s)" if unit else ""
    memory = resident_megabytes() * 2**20 / 1e9
    print(
        f"K = {codes}, {args.regions}, augment={augment}: "
        f"{accuracy:.2%} in {seconds:.0f} s{epochs}, peak {memory:.2f} GB"
    )
