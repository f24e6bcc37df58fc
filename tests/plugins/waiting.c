// `waiting`, a one-sided transport that is as demanding as a network's. Its reads end on threads of their own, and wait
// for a frozen source until they are cancelled. It aborts if the host breaks a promise of the header. It claims to
// cross hosts, which it can where they are only made up.

#define _GNU_SOURCE
#include "rdt_transport.h"

#include <assert.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

// More than the host has under way with one peer.
#define SLOTS 64

typedef struct {
    pid_t pid;
    uint8_t *pool;
    uint64_t exposed;
} Address;

typedef struct {
    Address address;
    _Atomic bool is_gone;
    _Atomic uint64_t cancelled[SLOTS];
} Peer;

typedef struct {
    const rdt_transfer *transfer;
    Address source;
} Read;

static const rdt_worker *worker;
static pthread_t host_thread;
static Address own;
static Peer peers[1 << 10];

static void check_thread(void) { assert(worker && pthread_equal(host_thread, pthread_self())); }

static const char *waiting_open(const rdt_worker *given) {
    assert(!worker);
    worker = given;
    host_thread = pthread_self();
    // The nodes of a test are all children of the test's process.
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/stat", getppid());
    FILE *stat = fopen(path, "r");
    int test = 0;
    if (stat && fscanf(stat, "%*d (%*[^)]) %*c %d", &test) == 1) {
        prctl(PR_SET_PTRACER, test, 0, 0, 0);
    }
    return stat && !fclose(stat) ? NULL : "cannot read /proc";
}

static const char *waiting_expose(uint64_t size, rdt_address *address) {
    check_thread();
    assert(own.exposed < size && size <= worker->pool_capacity);
    own = (Address){getpid(), worker->pool, size};
    *address = (rdt_address){&own, sizeof own};
    return NULL;
}

static const char *waiting_connect(uint32_t peer, const char *ip, rdt_address address) {
    check_thread();
    assert(!peers[peer].is_gone && address.size == sizeof(Address) && !strcmp(ip, "127.0.0.1"));
    memcpy(&peers[peer].address, address.data, sizeof(Address));
    return NULL;
}

static void waiting_disconnect(uint32_t peer) {
    check_thread();
    assert(!peers[peer].is_gone);
    peers[peer].is_gone = true;
}

static bool is_frozen(pid_t pid) {
    char path[32], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *stat = fopen(path, "r");
    bool is_read = stat && fscanf(stat, "%*d (%*[^)]) %c", &state) == 1;
    if (stat) {
        fclose(stat);
    }
    return is_read && state == 'T';
}

static const char *perform(const Read *read) {
    const rdt_transfer *transfer = read->transfer;
    Peer *peer = &peers[transfer->peer];
    while (is_frozen(read->source.pid)) {
        if (peer->is_gone || peer->cancelled[transfer->id % SLOTS] == transfer->id) {
            return "it was given up";
        }
        usleep(1000);
    }
    for (const rdt_segment *segment = transfer->segments; segment < transfer->segments + transfer->segment_count;
         segment++) {
        struct iovec local = {worker->pool + segment->target_offset, segment->size},
                     remote = {read->source.pool + segment->source_offset, segment->size};
        if (process_vm_readv(read->source.pid, &local, 1, &remote, 1, 0) != (ssize_t)segment->size) {
            return "the source cannot be read";
        }
    }
    return NULL;
}

static void *run_read(void *argument) {
    Read *read = argument;
    worker->done(worker, read->transfer->id, perform(read));
    free(read);
    return NULL;
}

static void waiting_read(const rdt_transfer *transfer) {
    check_thread();
    Read *read = malloc(sizeof(Read));
    *read = (Read){transfer, peers[transfer->peer].address};
    uint64_t bytes = 0;
    for (const rdt_segment *segment = transfer->segments; segment < transfer->segments + transfer->segment_count;
         segment++) {
        assert(segment->size && segment->source_offset + segment->size <= read->source.exposed &&
               segment->target_offset + segment->size <= own.exposed);
        bytes += segment->size;
    }
    assert(!peers[transfer->peer].is_gone && bytes && bytes <= RDT_TRANSFER_MAX_BYTES &&
           transfer->segment_count <= RDT_TRANSFER_MAX_SEGMENTS);
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, run_read, read) && !pthread_detach(thread));
}

static void waiting_cancel(uint32_t peer, uint64_t id) {
    check_thread();
    peers[peer].cancelled[id % SLOTS] = id;
}

const rdt_transport *rdt_transport_plugin(void) {
    static const rdt_transport transport = {
        .version = RDT_TRANSPORT_VERSION,
        .flags = RDT_TRANSPORT_CROSSES_HOSTS,
        .name = "waiting",
        .open = waiting_open,
        .expose = waiting_expose,
        .connect = waiting_connect,
        .disconnect = waiting_disconnect,
        .read = waiting_read,
        .cancel = waiting_cancel,
    };
    return &transport;
}
