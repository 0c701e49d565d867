#!/bin/bash
# Records what the C test programs print when they are built against TensorFlow itself.
# Usage: tests/client/c/record.sh PYTHON [PROGRAM.c...], where PYTHON has the tensorflow 2.19 wheel.
set -euo pipefail
python=${1:?give the Python that has TensorFlow 2.19}
shift
cd "$(dirname "$0")"
[ $# -gt 0 ] || set -- *.expected

wheel=$("$python" -c 'import importlib.util as u; print(u.find_spec("tensorflow").submodule_search_locations[0])')
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
# TensorFlow's own is not valid C.
mkdir -p "$scratch/tensorflow/c/eager"
cp ../../../client/include/tensorflow/c/eager/c_api_experimental.h "$scratch/tensorflow/c/eager"
for file in "$@"; do
  cc -std=c11 -I../../.. -I"$scratch" -isystem "$wheel/include" "${file%.*}.c" support.c -o "$scratch/program" \
    "$wheel/libtensorflow_cc.so.2" "$wheel/libtensorflow_framework.so.2" -Wl,-rpath,"$wheel" -Wl,--allow-shlib-undefined
  "$scratch/program" >"$scratch/output"
  cp "$scratch/output" "${file%.*}.expected"
done
