#!/usr/bin/env bash
# Builds the Python SDK's native module into guests/python/rdt, with the hashes of the sources that a test holds it to.
set -euo pipefail
export LC_ALL=C
cd -P "$(dirname "$0")/../.."

module=guests/python/rdt/_wit.cpython-314-wasm32-wasi.so
target=${CARGO_TARGET_DIR:-target}

# Panic messages hold source paths. The registry's folder is named after its host, so it must exist to be mapped.
cargo fetch --target wasm32-wasip2
cargo_home=${CARGO_HOME:-$HOME/.cargo}
sysroot=$(rustc --print sysroot)
flags=(-Crelocation-model=pic "--remap-path-prefix=$PWD/=" "--remap-path-prefix=$sysroot=rust")
for registry in "$cargo_home"/registry/src/*; do
    flags+=("--remap-path-prefix=$registry=crates")
done
CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
    cargo rustc --package rdt-python-bindings --features freestanding --crate-type staticlib \
    --target wasm32-wasip2 --profile guest

# rustc cannot link a shared library for Wasm. componentize-py resolves what is left against its Python and its libc.
"$(dirname "$(rustc --print target-libdir)")/bin/rust-lld" -flavor wasm --shared --experimental-pic --strip-debug \
    --unresolved-symbols=import-dynamic --export=PyInit__wit -o "$module" \
    "$target/wasm32-wasip2/guest/librdt_python_bindings.a"
chmod 644 "$module"
if grep -qaF -e "$PWD/" -e "$cargo_home" -e "$sysroot" -e registry/src/ "$module"; then
    echo "$module holds a path of this machine" >&2
    exit 1
fi

sha256sum wit/* guests/python-bindings/{Cargo.toml,build.sh,src/*} >guests/python-bindings/sources.sha256
