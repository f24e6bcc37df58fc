"""Open MPI, through `mpirun`, mpi.c and mpi_collectives.c."""

import os
from collections.abc import Iterator
from functools import partial

import works
from programs import command, job
from programs.job import Figure
from programs.model import data_span

# Ranks may use any core, as workers may. Naming the components spares the start a search for networks and devices.
LAUNCH = (
    "--bind-to none --allow-run-as-root --mca pml ob1 --mca btl self,sm --mca osc sm --mca accelerator null "
    "--mca coll basic,libnbc,self,tuned,sm --pmixmca gds hash"
)
SEGMENTS = "--mca smsc ^cma --mca btl_sm_max_send_size 1048576 --mca btl_sm_segment_size 67108864"
FRAGMENTS = "--mca coll_sm_priority 100 --mca coll_sm_fragment_size 1048576 --mca coll_sm_comm_num_segments 32"

# Each setting's way in mpi.c, and its options.
SENDS = {"sends, one copy by the kernel": ("send", ""), "sends, through large segments": ("send", SEGMENTS)}
STREAMS = SENDS | {"`MPI_Rget` from a shared window": ("get", "")}
TWO_CORES = {"`MPI_Rget` and `MPI_Rput`, on two cores": ("both", "")}
MODELS = STREAMS | {"`MPI_Bcast`, through large fragments": ("broadcast", FRAGMENTS)}

# Each setting's mode in mpi_collectives.c, and its options.
SEARCH = "--mca coll_tuned_use_dynamic_rules 1"
TUNED = {
    "its fastest algorithm, one copy by the kernel": ("search", SEARCH),
    "its fastest algorithm, through large segments": ("search", f"{SEARCH} {SEGMENTS}"),
}
# The component `sm` has only these two.
SHARED = {name: {"`coll sm`, through large fragments": ("as-set", FRAGMENTS)} for name in ("all-reduce", "broadcast")}


def mpirun(ranks: int, options: str, *arguments: object, program: str = "peer") -> float:
    crowded = int(ranks > len(os.sched_getaffinity(0)))
    words = f"-n {ranks} --host localhost:{ranks} {LAUNCH} --mca mpi_yield_when_idle {crowded} {options}".split()
    folder = job.path("openmpi")
    return float(command.printed(folder / "mpirun", *words, folder / program, *map(str, arguments)))


def streams(settings: dict[str, tuple[str, str]], columns: dict[str, tuple[int, int]]) -> Iterator[Figure]:
    for name, (size, count) in columns.items():
        for setting, (way, options) in settings.items():
            yield Figure(name, mpirun(2, options, "stream", way, size, count, works.TARGETS, works.PHASES), setting)


def model() -> Iterator[Figure]:
    for setting, (way, options) in MODELS.items():
        seconds = mpirun(1 + works.RECEIVERS, options, "model", way, *data_span(), works.MODEL_ROUNDS)
        yield Figure(works.MODEL, seconds, setting)


def half_trips() -> Iterator[Figure]:
    for setting, (_, options) in SENDS.items():
        yield Figure(works.HALF_TRIP, mpirun(2, options, "trips", works.BATCHES), setting)


def collectives(name: str) -> Iterator[Figure]:
    for column, (ranks, size, count) in works.COLLECTIVES[name].items():
        for setting, (mode, options) in (TUNED | SHARED.get(name, {})).items():
            seconds = mpirun(ranks, options, name, size, count, works.PHASES, mode, program="peer-collectives")
            yield Figure(column, seconds, setting)


if __name__ == "__main__":
    job.serve(
        {
            "sizes": lambda: streams(STREAMS | TWO_CORES, works.STREAMS),
            "gpt2": model,
            "refetch": lambda: streams(STREAMS, {works.RATE: (works.SMALL, works.MANY)}),
            "start": lambda: [Figure(works.FIRST_TRANSFER, command.start_seconds(lambda: mpirun(2, "", "start")))],
            "manual": lambda: [*half_trips(), *streams(SENDS, works.STREAMS)],
            "planned": lambda: [*half_trips(), *streams(STREAMS | TWO_CORES, works.PLANNED_STREAMS)],
            **{name: partial(collectives, name) for name in works.COLLECTIVES},
        }
    )
