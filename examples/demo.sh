#!/usr/bin/env bash
# Trains on the embedded sample, scores the held-out images, and classifies one of them from a PNG file.
set -euo pipefail
cd "$(dirname "$0")/.."

mkdir -p runs
run=$(mktemp -d runs/demo-XXXX)

show() {
  echo "\$ $*"
  "$@"
}

show flashcaps train --data examples/fashion-sample --weights none --out "$run" --time 50s --batch-size 64
show flashcaps eval "$run" --data examples/fashion-sample
show flashcaps predict "$run" examples/sneaker.png --topk 3
echo "Open the report in a browser: $PWD/$run/report.html"
