// One of the examples, whose file is EXAMPLE, with the fault that the variable PLUGIN_FAULT names. It is called
// `faulty`, or as PLUGIN_NAME says.

#define rdt_transport_plugin example_plugin
#include EXAMPLE
#undef rdt_transport_plugin

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

static const rdt_transport *example;
static const rdt_worker *host;
static rdt_worker shown;
// The last byte of the one large transfer that is to arrive wrong.
static _Atomic uint64_t spoiled_id;
static uint8_t *spoiled_byte;

static bool has(const char *fault) {
    const char *named = getenv("PLUGIN_FAULT");
    return named && !strcmp(named, fault);
}

static void *crash(void *nowhere) {
    // So that no core file is left.
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    *(volatile int *)nowhere = 1;
    return NULL;
}

static void crash_or_hang(const char *crashing, const char *hanging) {
    if (has(crashing)) {
        crash(NULL);
    }
    while (has(hanging)) {
        pause();
    }
}

__attribute__((constructor)) static void load(void) {
    crash_or_hang("crash-at-load", "hang-at-load");
    // As if it were built again once the host has looked at it.
    Dl_info library;
    if (has("changed-file") && dladdr(&example, &library)) {
        FILE *file = fopen(library.dli_fname, "a");
        fputc(0, file);
        fclose(file);
    }
}

// `worker` is `shown`, so this also tests that a copy of the struct will do for `done`.
static void faulty_done(const rdt_worker *worker, uint64_t id, const char *error) {
    if (id == spoiled_id) {
        *spoiled_byte ^= 1;
    }
    if (has("never-done")) {
        return;
    }
    host->done(worker, id, has("fail-transfer") ? "the cable is loose" : error);
    if (has("done-twice")) {
        host->done(worker, id, error);
    }
}

static const char *faulty_open(const rdt_worker *worker) {
    crash_or_hang("crash-in-open", "hang-in-open");
    host = worker;
    shown = *worker;
    shown.done = faulty_done;
    return has("fail-open") ? "no card was found" : example->open(&shown);
}

static const char *faulty_expose(uint64_t size, rdt_address *address) {
    return has("fail-expose") ? "too much is pinned" : example->expose(size, address);
}

static const char *faulty_connect(uint32_t peer, const char *ip, rdt_address address) {
    return has("fail-connect") ? "there is no route" : example->connect(peer, ip, address);
}

static void faulty_read_or_receive(const rdt_transfer *transfer) {
    crash_or_hang("crash-in-transfer", "hang-in-transfer");
    if (has("exit-in-transfer")) {
        _exit(0);
    }
    if (has("crash-in-thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, crash, NULL);
        return;
    }
    const rdt_segment *last = &transfer->segments[transfer->segment_count - 1];
    if (has("wrong-bit") && last->size == RDT_TRANSFER_MAX_BYTES && !spoiled_byte) {
        spoiled_byte = host->pool + last->target_offset + last->size - 1;
        spoiled_id = transfer->id;
    }
    (example->read ? example->read : example->receive)(transfer);
}

const rdt_transport *rdt_transport_plugin(void) {
    static rdt_transport faulty;
    example = example_plugin();
    faulty = *example;
    faulty.name = getenv("PLUGIN_NAME") ? getenv("PLUGIN_NAME") : "faulty";
    faulty.version += has("version");
    faulty.flags |= has("flag") ? 4 : 0;
    faulty.open = faulty_open;
    faulty.expose = faulty_expose;
    faulty.connect = has("no-connect") ? NULL : faulty_connect;
    faulty.read = example->read || has("both-kinds") ? faulty_read_or_receive : NULL;
    faulty.receive = example->receive || has("both-kinds") ? faulty_read_or_receive : NULL;
    return has("null") ? NULL : &faulty;
}
