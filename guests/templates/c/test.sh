#!/bin/sh
# Tests the workload through the `rdt-host` on your path.
set -u
cd -- "$(dirname -- "$0")" || exit

status=0
# Judges the command before it.
report() {
    if [ $? -eq 0 ]; then
        echo "ok: $1"
    else
        echo "FAILED: $1"
        status=1
    fi
}

checksum=581dbc035b9c1d38
# `--nodes=1` keeps the run on this machine when srun or mpirun has started the tests.
document=$(rdt-host --json run . --nodes=1) &&
    printf '%s\n' "$document" | grep -q "\"checksum\": *\"$checksum\""
report "the tensor arrives with the checksum $checksum"

# A seed that fails is added to corpus.txt, and is tried first from then on.
rdt-host --json explore . --runs=100 --corpus=corpus.txt --record=failure.rdt >/dev/null
report "no schedule breaks it"

exit "$status"
