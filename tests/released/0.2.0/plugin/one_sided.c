// `vmread`, a one-sided transport for one host: the receiver reads the source's pool with process_vm_readv.
//
//     cc -O2 -shared -fPIC one_sided.c -o vmread.so

#define _GNU_SOURCE
#include "rdt_transport.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct {
    pid_t pid;
    uintptr_t pool;
} Address;

static const rdt_worker *worker;
static Address own;
static Address peers[1 << 16];

static const char *vmread_open(const rdt_worker *given) {
    worker = given;
    own = (Address){.pid = getpid(), .pool = (uintptr_t)worker->pool};
    // Under Yama, only a process's ancestors may read it. This adds the other workers of its node.
    prctl(PR_SET_PTRACER, getppid(), 0, 0, 0);
    return NULL;
}

static const char *vmread_expose(uint64_t size, rdt_address *address) {
    (void)size;
    *address = (rdt_address){.data = &own, .size = sizeof own};
    return NULL;
}

static const char *vmread_connect(uint32_t peer, const char *ip, rdt_address address) {
    (void)ip;
    memcpy(&peers[peer], address.data, sizeof(Address));
    return NULL;
}

// Nothing is held for a peer, and no read outlasts its call.
static void vmread_disconnect(uint32_t peer) { (void)peer; }

// The kernel copies even from a frozen process, so this waits for no peer and needs no `cancel`.
static void vmread_read(const rdt_transfer *transfer) {
    static struct iovec local[RDT_TRANSFER_MAX_SEGMENTS], remote[RDT_TRANSFER_MAX_SEGMENTS];
    const Address *source = &peers[transfer->peer];
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < transfer->segment_count; i++) {
        const rdt_segment *segment = &transfer->segments[i];
        local[i] = (struct iovec){worker->pool + segment->target_offset, segment->size};
        remote[i] = (struct iovec){(void *)(source->pool + segment->source_offset), segment->size};
        bytes += segment->size;
    }
    ssize_t copied = process_vm_readv(source->pid, local, transfer->segment_count, remote, transfer->segment_count, 0);
    const char *error = NULL;
    if (copied < 0) {
        error = strerror(errno);
    } else if ((uint64_t)copied < bytes) {
        error = "the read was cut short";
    }
    worker->done(worker, transfer->id, error);
}

const rdt_transport *rdt_transport_plugin(void) {
    static const rdt_transport transport = {
        .version = RDT_TRANSPORT_VERSION,
        .name = "vmread",
        .open = vmread_open,
        .expose = vmread_expose,
        .connect = vmread_connect,
        .disconnect = vmread_disconnect,
        .read = vmread_read,
    };
    return &transport;
}
