#!/usr/bin/env bash
# Checks the stand-in's signatures, constants and layouts against the real nccl.h, and its log and variables against the
# real library. It installs both from PyPI.
set -euo pipefail
cd "$(dirname "$0")"

# The oldest NCCL that rdt-host takes, and the headers that nccl.h includes.
packages=(nvidia-nccl-cu13==2.27.7 nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85)
tools=../../target/nccl-tools
if [[ ! -f $tools/installed.txt || $(<"$tools/installed.txt") != "${packages[*]}" ]]; then
    python3 -m venv --clear "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check --no-deps "${packages[@]}"
    echo "${packages[*]}" >"$tools/installed.txt"
fi
nvidia=$(echo "$tools"/lib/python*/site-packages/nvidia)
check=("${CXX:-g++}" -std=c++20 -fsyntax-only -Wall -Wextra -Werror
    -isystem "$nvidia/nccl/include" -isystem "$nvidia/cu13/include" -isystem "$nvidia/cu13/include/cccl")

# An entry point that nccl.h declares otherwise, or not at all, does not compile.
"${check[@]}" -DSTAND_IN_WITH_REAL_HEADER -Wmissing-declarations ./*.cpp

{
    printf '#define STAND_IN_WITH_REAL_HEADER\n#include "library.h"\nnamespace own {\n#include "abi.h"\n}\n'
    echo 'static_assert(ncclConfig_t(NCCL_CONFIG_INITIALIZER).magic == stand_in_nccl::CONFIG_MAGIC);'
    echo 'static_assert(NCCL_CONFIG_UNDEF_INT == stand_in_nccl::CONFIG_UNSET);'
    awk '
        function same(ours, theirs) { printf "static_assert(long(%s) == long(%s));\n", ours, theirs }
        /^(using|enum|struct) / { kind = $1; type = $2; same("sizeof(own::" type ")", "sizeof(::" type ")") }
        /^    / && kind == "enum" { same("own::" $1, "::" $1) }
        /^    / && kind == "struct" {
            field = $NF
            sub(/[[;].*/, "", field)
            same("offsetof(own::" type ", " field ")", "offsetof(::" type ", " field ")")
        }
    ' abi.h
} | "${check[@]}" -I. -x c++ -

# Each line of the log, and each of NCCL's variables, must be a string of the real library. Its kernels come later.
known=$(head -c 16M "$nvidia/nccl/lib/libnccl.so.2" | strings)
{
    grep -o '".*"' formats.h
    grep -ho '"NCCL_[A-Z0-9_]*"' ./*.cpp
} | tr -d '"' | sort -u | while IFS= read -r wanted; do
    if ! grep -qF -- "$wanted" <<<"$known"; then
        echo "the real library has no string '$wanted'" >&2
        exit 1
    fi
done
