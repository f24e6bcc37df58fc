// The interface of a transport plugin: a shared library that `rdt-host --transport-plugin FILE.so` loads.
//
// A plugin moves bytes between the pools of two workers. A worker is a process, and its pool is one range of host
// memory. rdt-host decides what moves and when, keeps both ends allocated until the plugin is done, and says when a
// peer has died.
//
// rdt-host calls a plugin from one thread. No function may wait for a peer, which may be frozen or dead, so wait on a
// thread of your own. A function that returns `const char *` returns NULL on success, and otherwise an error message
// that stays valid until the next call. Unless a comment says otherwise, an argument is valid only during its call.
// Sizes and offsets are in bytes.

#ifndef RDT_TRANSPORT_H
#define RDT_TRANSPORT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RDT_TRANSPORT_VERSION 1

// A bit of `flags`: the transport also works between workers on different machines.
#define RDT_TRANSPORT_CROSSES_HOSTS 1u

// No transfer is larger than this. rdt-host splits a workload's larger transfers.
#define RDT_TRANSFER_MAX_SEGMENTS 1024
#define RDT_TRANSFER_MAX_BYTES (16u << 20)

// The worker that has loaded the plugin. The struct is valid until the process ends, and may be copied.
typedef struct rdt_worker {
    // It is below 65536. No other worker of the run has the same id, even a worker that restarts in this one's place.
    uint32_t id;
    uint8_t *pool;
    // The size that the pool can grow to. Touch only the part that `expose` has announced.
    uint64_t pool_capacity;
    // The numeric IPv4 or IPv6 address to listen on, and the network interface that leads to the other nodes.
    const char *bind_ip;
    const char *interface_name;
    // Ends a transfer. Call it once for each transfer, from any thread, when the transfer can no longer touch this
    // worker's pool. For a read or a receive, a NULL error means that every byte is in place. The message is copied.
    void (*done)(const struct rdt_worker *worker, uint64_t transfer_id, const char *error);
    // For `done` alone.
    const void *internal;
} rdt_worker;

// Whatever a peer needs to reach a worker's pool, such as a port and remote keys, in at most 1 MiB. rdt-host carries it
// to peers over its own channel, which is encrypted between nodes. `data` may be unaligned.
typedef struct rdt_address {
    const void *data;
    size_t size;
} rdt_address;

// A contiguous range to copy from the source's pool to the receiver's. Its size is never 0.
typedef struct rdt_segment {
    uint64_t source_offset;
    uint64_t target_offset;
    uint64_t size;
} rdt_segment;

// A transfer and its segments are valid until `done` is called with its id. Many transfers can be under way, and they
// may end in any order.
typedef struct rdt_transfer {
    uint64_t id;
    uint32_t peer;
    uint32_t segment_count;
    const rdt_segment *segments;
} rdt_transfer;

typedef struct rdt_transport {
    // RDT_TRANSPORT_VERSION.
    uint32_t version;
    uint32_t flags;
    // The name in --transport and in workloads: 1 to 32 of a-z, 0-9, '-' and '_', with a letter first.
    const char *name;

    // The first call, made when the worker or a peer first needs the plugin. There is no `close`: the process ends.
    const char *(*open)(const rdt_worker *worker);

    // The first `size` bytes of the pool are now backed by memory, and stay so. Register them if you need to, and give
    // this worker's address, which must stay valid until the next call. `expose` is called again when a transfer needs
    // a pool that has grown. Earlier addresses must go on working.
    const char *(*expose)(uint64_t size, rdt_address *address);

    // Gives a peer's address, and the numeric IP address of its node, before the first transfer with that peer. It is
    // called again with a newer address when the peer's pool has grown, perhaps while transfers are under way.
    // Both ends of a two-sided transfer get this call, in either order. The source of a read does not.
    const char *(*connect)(uint32_t peer, const char *ip, rdt_address address);

    // A peer is gone for good. End each transfer with it soon, and free all that belongs to it. This call may come
    // without a `connect`, and does not come for a peer that has only read from this worker.
    void (*disconnect)(uint32_t peer);

    // A one-sided transport has `read`, which starts a transfer from the peer's pool to this worker's.
    void (*read)(const rdt_transfer *transfer);

    // End this read soon, even if its peer is frozen, and pass `done` an error unless every byte is in place. The read
    // may have ended already. A transport whose reads never wait for the peer's process can leave this NULL.
    void (*cancel)(uint32_t peer, uint64_t transfer_id);

    // A two-sided transport has `send` and `receive` instead. A worker's nth send to a peer matches that peer's nth
    // receive from it, and both have the same segments. Either may start first. If one fails, the other must still end.
    void (*send)(const rdt_transfer *transfer);
    void (*receive)(const rdt_transfer *transfer);
} rdt_transport;

// The entry point. It is also called in a process that only reads the struct, so it should start nothing.
__attribute__((visibility("default"))) const rdt_transport *rdt_transport_plugin(void);

#ifdef __cplusplus
}
#endif

#endif
