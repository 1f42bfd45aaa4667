#!/bin/sh
# Fetches the real cuDNN, builds the stand-in, and prints the folder to put on LD_LIBRARY_PATH. NCCL's
# stand-in is in that folder's `nccl`. It needs x86-64 Linux and g++.
set -eu
cd "$(dirname "$0")"
out=$(mkdir -p ../../target/stand-in && cd ../../target/stand-in && pwd)
real=$out/wheel/nvidia/cudnn/lib

if [ ! -e "$real/libcudnn_adv.so.9" ]; then
    "${PYTHON:-python3}" -m pip install --quiet --no-deps --target "$out/wheel" nvidia-cudnn-cu13==9.19.0.56 >&2
fi
cargo build --quiet --locked --release --target-dir "$out/build"
mkdir -p "$out/lib/nccl"
for name in libcuda.so.1 libcudnn.so.9 libcublas.so.13 libcublasLt.so.13 nccl/libnccl.so.2; do
    ln -sf "$out/build/release/libstand_in.so" "$out/lib/$name"
done
ln -sf "$real"/libcudnn_*.so.9 "$out/lib"
ln -sf "$real/libcudnn.so.9" "$out/lib/libreal_cudnn.so"
./build-kernels.sh ../../src/cuda/kernels "$out/lib"
echo "$out/lib"
