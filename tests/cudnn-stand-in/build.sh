#!/bin/sh
# Fetches the real cuDNN, builds the stand-in beside it, and prints the folder to put on
# LD_LIBRARY_PATH. Never do that on a machine with a GPU that you mean to use.
set -eu
cd "$(dirname "$0")"
out=$(mkdir -p ../../target/stand-in && cd ../../target/stand-in && pwd)
lib=$out/wheel/nvidia/cudnn/lib

if [ ! -e "$lib/libcudnn_adv.so.9" ]; then
    "${PYTHON:-python3}" -m pip install --quiet --no-deps --target "$out/wheel" nvidia-cudnn-cu13==9.19.0.56 >&2
fi
cargo rustc --quiet --release --target-dir "$out/build" -- \
    -C link-args="-Wl,--no-as-needed $lib/libcudnn.so.9 -Wl,-rpath,$lib"
ln -sf "$out/build/release/libcudnn_stand_in.so" "$lib/libcudnn.so"
ln -sf libcudnn.so "$lib/libcuda.so"
# packrnn checks that this is there. cuDNN does not get as far as using it.
ln -sf libcudnn.so "$lib/libcublasLt.so.13"
echo "$lib"
