#!/usr/bin/env bash
# Checks the stand-in's signatures, constants and layouts against the cuda.h in INCLUDE_DIR.
set -euo pipefail

if [[ $# -ne 1 ]]; then
    echo "usage: $0 INCLUDE_DIR" >&2
    exit 2
fi
check=("${CXX:-g++}" -std=c++20 -fsyntax-only -Wall -Wextra -Werror -Wno-unknown-pragmas -isystem "$(realpath "$1")")
cd "$(dirname "$0")"

# An entry point that cuda.h declares otherwise, or not at all, does not compile.
"${check[@]}" -DSTAND_IN_WITH_REAL_HEADER -Wmissing-declarations ./*.cpp

# A macro that cuda.h spells otherwise is redefined here, which is an error.
{
    printf '#include <cstddef>\n#include <cstdint>\n#include <cuda.h>\nnamespace own {\n#include "abi.h"\n}\n'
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
