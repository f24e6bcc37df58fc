#!/usr/bin/env bash
# Builds the stand-in as OUT_DIR/libcuda.so and libcuda.so.1, its NVML as OUT_DIR/libnvidia-ml.so.1, and the stand-in
# NCCL as OUT_DIR/nccl/libnccl.so.2, unless they are fresh. Many may run at once.
set -euo pipefail

if [[ $# -ne 1 ]]; then
    echo "usage: $0 OUT_DIR" >&2
    exit 2
fi
mkdir -p "$1"
out=$(realpath "$1")
script=$(realpath "$0")
cd "$(dirname "$script")"

sources=$(cat "$script" ./*.h ./*.cpp nvml/* ../stand-in-nccl/*.{h,cpp} \
    ../../host/transport/src/devices/cuda/kernels/*.cu | sha256sum)
exec 9>"$out/lock"
flock 9
if [[ -e $out/libcuda.so && -f $out/sources && $(<"$out/sources") == "$sources" ]]; then
    exit 0
fi

# The kernels read one buffer as several types, hence no strict aliasing. A probe loads and unloads the library,
# and nodelete keeps its state through that.
compile=("${CXX:-g++}" -std=c++20 -O2 -fno-strict-aliasing -fPIC -fvisibility=hidden -shared -pthread
    -Wall -Wextra -Wno-unknown-pragmas "-Wl,-z,nodelete,-z,defs")
"${compile[@]}" -Wl,-soname,libcuda.so.1 ./*.cpp -o "$out/next"
"${compile[@]}" -Wl,-soname,libnvidia-ml.so.1 nvml/*.cpp -o "$out/next-nvml"
mkdir -p "$out/nccl"
"${compile[@]}" -Wl,-soname,libnccl.so.2 ../stand-in-nccl/*.cpp "$out/next" -o "$out/nccl/next"
# A rename leaves the old file whole for processes that have it loaded.
rm -f "$out/sources"
mv "$out/next" "$out/libcuda.so.1"
mv "$out/next-nvml" "$out/libnvidia-ml.so.1"
mv "$out/nccl/next" "$out/nccl/libnccl.so.2"
[[ -L $out/libcuda.so ]] || ln -sf libcuda.so.1 "$out/libcuda.so"
echo "$sources" >"$out/sources"
