// Open MPI's side of the collectives, on floats.
//
//   NAME BYTES COUNT PHASES search|as-set
//
// It prints the seconds that one takes, in phases of COUNT. BYTES is the whole of the larger buffer, as in nccl-tests.
// With `search`, it first tries each algorithm of the `tuned` component, and keeps the fastest. That needs the setting
// coll_tuned_use_dynamic_rules.

#define _GNU_SOURCE
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "mpi_common.h"

// The values repeat after a prime number of elements, so a block in the wrong place shows.
enum { ROOT = 0, PERIOD = 4099, LONGEST_NAME = 128 };

static enum { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, ALL_TO_ALL, KINDS } kind;
static const char *const NAMES[KINDS] = {"all-reduce", "all-gather", "reduce-scatter", "broadcast", "all-to-all"};
static const char *const TUNED[KINDS] = {"allreduce", "allgather", "reduce_scatter_block", "bcast", "alltoall"};

static int rank, ranks, elements, part;
// The same buffer, for a collective that works in place.
static float *x, *out;

static float given(int by, int place) { return place % PERIOD + by * PERIOD; }

static float sum(int place) { return place % PERIOD * ranks + ranks * (ranks - 1) / 2 * PERIOD; }

static float wanted(int place) {
    switch (kind) {
    case ALL_REDUCE:
        return sum(place);
    case ALL_GATHER:
        return given(place / part, place % part);
    case REDUCE_SCATTER:
        return sum(rank * part + place);
    case BROADCAST:
        return given(ROOT, place);
    default:
        return given(place / part, rank * part + place % part);
    }
}

static void reset(void) {
    memset(out, 0xff, elements * sizeof *out);
    for (int place = 0; place < elements; place++)
        x[place] = given(rank, place);
}

static void call(MPI_Comm group) {
    switch (kind) {
    case ALL_REDUCE:
        MPI_Allreduce(MPI_IN_PLACE, x, elements, MPI_FLOAT, MPI_SUM, group);
        break;
    case ALL_GATHER:
        MPI_Allgather(x, part, MPI_FLOAT, out, part, MPI_FLOAT, group);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(x, out, part, MPI_FLOAT, MPI_SUM, group);
        break;
    case BROADCAST:
        MPI_Bcast(x, elements, MPI_FLOAT, ROOT, group);
        break;
    default:
        MPI_Alltoall(x, part, MPI_FLOAT, out, part, MPI_FLOAT, group);
    }
}

// From the moment that the first rank begins until the last has ended. Every rank gets the same figure.
static double phase(MPI_Comm group, int count) {
    MPI_Barrier(MPI_COMM_WORLD);
    double begun = now(CLOCK_MONOTONIC);
    for (int done = 0; done < count; done++)
        call(group);
    double ended = now(CLOCK_MONOTONIC);
    rest();
    MPI_Allreduce(MPI_IN_PLACE, &begun, 1, MPI_DOUBLE, MPI_MIN, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &ended, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return (ended - begun) / count;
}

// Binds a control variable. Returns the names of its values.
static MPI_T_enum control(const char *name, MPI_T_cvar_handle *handle) {
    int index, count, verbosity, binding, scope, no_name = 0, no_description = 0;
    MPI_Datatype type;
    MPI_T_enum values;
    require(MPI_T_cvar_get_index(name, &index) == MPI_SUCCESS, "this Open MPI lacks a setting of `tuned`");
    MPI_T_cvar_get_info(index, NULL, &no_name, &verbosity, &type, &values, NULL, &no_description, &binding, &scope);
    MPI_T_cvar_handle_alloc(index, NULL, handle, &count);
    return values;
}

// A communicator keeps the algorithm that was set when it was made. The first in the list is Open MPI's own choice.
static MPI_Comm fastest(int count) {
    int provided, algorithms, no_name = 0;
    char name[LONGEST_NAME];
    MPI_T_cvar_handle setting;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    snprintf(name, sizeof name, "coll_tuned_%s_algorithm", TUNED[kind]);
    MPI_T_enum values = control(name, &setting);
    MPI_T_enum_get_info(values, &algorithms, NULL, &no_name);

    MPI_Comm best = MPI_COMM_WORLD;
    double least = INFINITY;
    for (int place = 0; place < algorithms; place++) {
        int algorithm, length = sizeof name;
        MPI_T_enum_get_item(values, place, &algorithm, name, &length);
        if (ranks != 2 && !strcmp(name, "two_proc"))
            continue;
        require(MPI_T_cvar_write(setting, &algorithm) == MPI_SUCCESS, "the algorithm cannot be set");
        MPI_Comm group;
        MPI_Comm_dup(MPI_COMM_WORLD, &group);
        double first = phase(group, count), second = phase(group, count);
        double seconds = first < second ? first : second;
        if (seconds < least) {
            least = seconds;
            best = group;
        }
    }
    MPI_T_cvar_handle_free(&setting);
    MPI_T_finalize();
    return best;
}

int main(int count, char **words) {
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(count == 6, "see the head of mpi_collectives.c for its arguments");
    while (kind < KINDS && strcmp(words[1], NAMES[kind]))
        kind++;
    require(kind < KINDS, "there is no such collective");
    int bytes = positive(words[2]), calls = positive(words[3]), phases = positive(words[4]);
    elements = bytes / sizeof *x;
    part = elements / ranks;
    x = allocate(bytes);
    out = kind == ALL_REDUCE || kind == BROADCAST ? x : allocate(bytes);
    reset();

    MPI_Comm group = strcmp(words[5], "search") ? MPI_COMM_WORLD : fastest((calls + 3) / 4);
    double seconds[phases];
    phase(group, calls);
    for (int number = 0; number < phases; number++)
        seconds[number] = phase(group, calls);

    reset();
    call(group);
    for (int place = 0; place < (kind == REDUCE_SCATTER ? part : elements); place++)
        require(out[place] == wanted(place), "a collective gave wrong bytes");
    if (rank == ROOT)
        printf("%.17g\n", median(seconds, phases));
    return MPI_Finalize();
}
