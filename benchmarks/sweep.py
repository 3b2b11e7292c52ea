"""Every feature through the module, the estimator and the command, on inputs that nothing was tuned to.

Each is timed beside the obvious way to get the same thing. For a processor without bfloat16 or AVX-512, run it with
ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+f16c
"""

import argparse
import tempfile
from pathlib import Path

from sweep_case import Case
from sweep_estimators import auto, compact, regions, segmenter
from sweep_modules import modules

# Images, their side, channels and classes.
CASES = {
    "3 images": (3, 40, 3, 2),
    "512 pixels": (24, 512, 3, 3),
    "7 channels": (96, 56, 7, 4),
    "200 classes": (600, 24, 3, 200),
}
PARTS = {part.__name__: part for part in (modules, compact, auto, regions, segmenter)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
args = parser.parse_args()
for case in args.cases:
    for part in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            for job, ours, other in PARTS[part](Case(Path(folder), *CASES[case])):
                print(f"{case:12} {part:10} {job:32} {ours:9.5f} s {other / ours:6.2f}×", flush=True)
