#!/usr/bin/env bash
# Every check and benchmark that needs CUDA. One that fails does not stop the rest.
# Usage: benchmarks/gpu.sh MARKET [flags for `resight train`, such as --weights FILE]
set -uo pipefail
market=$(realpath "${1:?give the folder of Market-1501}")
shift
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "No CUDA device.")' || exit

status=0
run() { echo "## $*"; "$python" -m "$@" || status=1; }

run pytest -q
run benchmarks.losses --device cuda
run benchmarks.evaluation --device cuda
run benchmarks.embedding --device cuda
run benchmarks.throughput "$market" --device cuda
for recipe in bag-of-tricks strong arcface; do
  run benchmarks.training market "$market" --recipe "$recipe" --time 5m "$@"
done
run benchmarks.training market "$market" --time 5m
exit $status
