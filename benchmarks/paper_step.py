"""Time and memory of one training step of the paper's network, beside stock PyTorch."""

import argparse

from timing import in_fresh_process, paper_step, race, resident_megabytes

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cpu")
parser.add_argument("--compile", action="store_true", help="also time stock PyTorch under torch.compile")
parser.add_argument("--memory-of", help=argparse.SUPPRESS)
args = parser.parse_args()

if args.memory_of:
    imported = resident_megabytes("VmRSS")
    step = paper_step(args.memory_of)
    step(), step()
    print(resident_megabytes() - imported)
    raise SystemExit

kinds = ["plain", "stock", *["stock compiled"] * args.compile, "orbitpool", "orbitpool float32"]
seconds = race({kind: paper_step(kind, args.device) for kind in kinds}, rounds=4 if args.device == "cpu" else 50)
best_stock = min(time for kind, time in seconds.items() if kind.startswith("stock"))
for kind, time in seconds.items():
    print(f"{kind:18} {time:8.4f} s {seconds['plain'] / time:5.1f}× plain {best_stock / time:5.1f}× best stock")
if args.device == "cpu":
    for kind in "plain", "orbitpool", "orbitpool float32":
        print(f"{kind:18} peak memory beyond importing torch {in_fresh_process('--memory-of', kind):6.0f} MB")
