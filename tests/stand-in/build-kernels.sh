#!/bin/sh
# build-kernels.sh SOURCES FOLDER: compiles the kernels for the CPU, to FOLDER/libemulated_kernels.so.
set -eu
sed -n 's/^\.visible \.entry \(.*\)(/ENTRY(\1)/p' "$1/all.ptx" >"$2/entries.h"
g++ -std=c++17 -O1 -fno-strict-aliasing -Wall -Wextra -Werror -Wno-unknown-pragmas -shared -fPIC \
    -I "$1" -I "$2" -o "$2/libemulated_kernels.so" "$(dirname "$0")/emulator.cpp"
