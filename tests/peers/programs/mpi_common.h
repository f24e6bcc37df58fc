// What Open MPI's programs share.

#pragma once

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { HUGE_PAGE = 2 << 20 };

static void require(int holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "error: %s\n", otherwise);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static int positive(const char *word) {
    long number = atol(word);
    require(number > 0 && number <= INT32_MAX, "a number must be above 0 and below 2^31");
    return number;
}

// In huge pages where the kernel gives them, as a worker's pool is.
static void *allocate(int bytes) {
    size_t size = ((size_t)bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    void *buffer = aligned_alloc(HUGE_PAGE, size);
    require(buffer != NULL, "out of memory");
    madvise(buffer, size, MADV_HUGEPAGE);
    return buffer;
}

// MPI_Wtime has an origin of its own in each rank.
static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

// A rank that spun in a barrier would take a core from those that still copy.
static void rest(void) {
    MPI_Request barrier;
    MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
    for (int done = 0; MPI_Test(&barrier, &done, MPI_STATUS_IGNORE), !done;)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *figures, int count) {
    qsort(figures, count, sizeof *figures, ascending);
    return figures[count / 2];
}
