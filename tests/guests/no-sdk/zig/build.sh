#!/usr/bin/env bash
# Builds the guest as the component that the argument names. It needs Zig: `pip install ziglang==0.17.1`.
set -euo pipefail
here=$(dirname "$0")
component=$1

python3 -m ziglang build-obj "$here/main.zig" -target wasm32-freestanding -O ReleaseSafe -femit-bin="$component.o"

# Both linkers come with Rust.
tools=$(rustc --print target-libdir)/../bin
"$tools/wasm-component-ld" "$component.o" -o "$component" --wasm-ld-path "$tools/gcc-ld/wasm-ld" \
    --component-type "$here/../../../../wit" --wasi-adapter none --no-entry --export-dynamic --strip-debug
rm "$component.o"
