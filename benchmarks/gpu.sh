#!/usr/bin/env bash
# The GPU tests and benchmarks.
set -euo pipefail
cd "$(dirname "$0")/.."
python -m pytest -q tests/test_gpu.py
python benchmarks/paper_step.py --device cuda --compile
python benchmarks/encoder.py --device cuda
