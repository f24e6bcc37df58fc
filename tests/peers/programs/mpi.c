// Open MPI's side of the works. Rank 0 is the source. Each mode prints one number, in seconds.
//
//   start                                  the wall-clock time at which rank 1 had 8 bytes
//   trips BATCHES                          half a round trip of 8 bytes
//   stream WAY BYTES COUNT TARGETS PHASES  one transfer of a stream to rank 1
//   model WAY FILE OFFSET BYTES ROUNDS     a round in which every other rank receives those bytes of the file
//
// WAY is `send`, `broadcast`, or `get` from a window of shared memory. With `both`, a stream's receiver gets every
// other target while the source puts the rest.

#define _GNU_SOURCE
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "mpi_common.h"

enum { SOURCE = 0, TAG = 0, SMALL = 8, BATCH = 100, SPOILED = 0xff };

static enum { SEND, BROADCAST, GET, BOTH } way;
static int rank, ranks, bytes, lanes = 1;
// A receiver's `source` is what it must come to hold.
static uint8_t *source, **targets;
static MPI_Win window = MPI_WIN_NULL;

// No two words are alike, so a block in the wrong place shows.
static void make_pattern(void) {
    uint32_t *words = (uint32_t *)(source = allocate(bytes));
    for (int place = 0; place < (bytes + 3) / 4; place++)
        words[place] = (place + 1) * 0x9e3779b1u;
}

static void load(const char *path, int offset) {
    FILE *file = fopen(path, "rb");
    source = allocate(bytes);
    require(file && !fseek(file, offset, SEEK_SET) && fread(source, bytes, 1, file), "cannot read the model");
    fclose(file);
}

static void prepare(const char *name) {
    way = !strcmp(name, "get") ? GET : !strcmp(name, "both") ? BOTH : !strcmp(name, "broadcast") ? BROADCAST : SEND;
    require(way != SEND || !strcmp(name, "send"), "the ways are send, broadcast, get and both");
    targets = calloc(lanes, sizeof *targets);
    require(targets != NULL, "out of memory");
    for (int lane = 0; rank != SOURCE && way != BOTH && lane < lanes; lane++)
        targets[lane] = allocate(bytes);
    if (way == GET || way == BOTH) {
        uint8_t *shared;
        MPI_Info info;
        MPI_Info_create(&info);
        // This starts each rank's part at a page.
        MPI_Info_set(info, "alloc_shared_noncontig", "true");
        MPI_Aint parts = rank == SOURCE ? 1 : way == BOTH ? lanes : 0;
        MPI_Win_allocate_shared(parts * bytes, 1, info, MPI_COMM_WORLD, &shared, &window);
        for (int lane = 0; rank != SOURCE && lane < parts; lane++)
            targets[lane] = shared + (size_t)lane * bytes;
        MPI_Info_free(&info);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
        if (rank == SOURCE)
            memcpy(shared, source, bytes);
        MPI_Win_sync(window);
    }
}

static void check(const uint8_t *target) { require(!memcmp(target, source, bytes), "a transfer gave wrong bytes"); }

// Deals `count` transfers out to each receiver's targets, with one in flight to each, and waits for them all.
static void move(int count) {
    int each = rank == SOURCE && way == SEND ? ranks - 1 : 1;
    MPI_Request requests[lanes][each];
    for (int request = 0; request < lanes * each; request++)
        requests[request / each][request % each] = MPI_REQUEST_NULL;
    for (int transfer = 0; transfer < count; transfer++) {
        int lane = transfer % lanes;
        MPI_Waitall(each, requests[lane], MPI_STATUSES_IGNORE);
        if (way == BROADCAST) {
            MPI_Bcast(rank == SOURCE ? source : targets[lane], bytes, MPI_BYTE, SOURCE, MPI_COMM_WORLD);
        } else if (way == BOTH && lane % 2) {
            if (rank == SOURCE)
                MPI_Rput(source, bytes, MPI_BYTE, !rank, (MPI_Aint)lane * bytes, bytes, MPI_BYTE, window,
                         requests[lane]);
        } else if (rank != SOURCE && (way == GET || way == BOTH)) {
            MPI_Rget(targets[lane], bytes, MPI_BYTE, SOURCE, 0, bytes, MPI_BYTE, window, requests[lane]);
        } else if (rank != SOURCE) {
            MPI_Irecv(targets[lane], bytes, MPI_BYTE, SOURCE, TAG, MPI_COMM_WORLD, requests[lane]);
        } else if (way == SEND) {
            for (int peer = 1; peer < ranks; peer++)
                MPI_Isend(source, bytes, MPI_BYTE, peer, TAG, MPI_COMM_WORLD, &requests[lane][peer - 1]);
        }
    }
    MPI_Waitall(lanes * each, *requests, MPI_STATUSES_IGNORE);
}

// From the moment that the first rank begins until the last receiver has every byte.
static double phase(int count) {
    for (int lane = 0; rank != SOURCE && lane < lanes; lane++)
        memset(targets[lane], SPOILED, bytes);
    MPI_Barrier(MPI_COMM_WORLD);
    double begun = now(CLOCK_MONOTONIC);
    move(count);
    if (way == BOTH)
        MPI_Win_flush_all(window);
    double ended = rank == SOURCE && way != BOTH ? 0 : now(CLOCK_MONOTONIC);
    rest();
    MPI_Allreduce(MPI_IN_PLACE, &begun, 1, MPI_DOUBLE, MPI_MIN, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &ended, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    for (int lane = 0; rank != SOURCE && lane < lanes && lane < count; lane++)
        check(targets[lane]);
    return (ended - begun) / count;
}

static double half_round_trip(int count) {
    uint8_t target[SMALL];
    memset(target, SPOILED, SMALL);
    double begun = now(CLOCK_MONOTONIC);
    for (int trip = 0; trip < count; trip++) {
        if (rank != SOURCE)
            MPI_Send(source, SMALL, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD);
        MPI_Recv(target, SMALL, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == SOURCE)
            MPI_Send(source, SMALL, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD);
    }
    double seconds = now(CLOCK_MONOTONIC) - begun;
    check(target);
    return seconds / (2 * count);
}

static double first_transfer(void) {
    uint8_t sent[SMALL] = "8 bytes", target[SMALL] = {0};
    source = sent;
    if (rank == SOURCE) {
        MPI_Send(source, SMALL, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD);
        return 0;
    }
    MPI_Recv(target, SMALL, MPI_BYTE, SOURCE, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    double moment = now(CLOCK_REALTIME);
    check(target);
    return moment;
}

// The median, after one more that warms up.
static double typical(double (*measure)(int), int count, int times) {
    double seconds[times];
    measure(count);
    for (int time = 0; time < times; time++)
        seconds[time] = measure(count);
    return median(seconds, times);
}

static double measure(int count, char **words) {
    bytes = SMALL;
    if (count == 1 && !strcmp(words[0], "start"))
        return first_transfer();
    if (count == 2 && !strcmp(words[0], "trips")) {
        make_pattern();
        return typical(half_round_trip, BATCH, positive(words[1]));
    }
    if (count == 6 && !strcmp(words[0], "stream")) {
        bytes = positive(words[2]);
        lanes = positive(words[4]);
        make_pattern();
        prepare(words[1]);
        return typical(phase, positive(words[3]), positive(words[5]));
    }
    require(count == 6 && !strcmp(words[0], "model"), "see the head of mpi.c for its arguments");
    bytes = positive(words[4]);
    load(words[2], positive(words[3]));
    prepare(words[1]);
    return typical(phase, 1, positive(words[5]));
}

int main(int count, char **words) {
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double seconds = measure(count - 1, words + 1);
    if (rank == 1)
        printf("%.17g\n", seconds);
    if (window != MPI_WIN_NULL) {
        MPI_Win_unlock_all(window);
        MPI_Win_free(&window);
    }
    return MPI_Finalize();
}
