// `sockets`, a two-sided transport for any number of hosts. Each direction of a pair is a lane: a TCP connection that
// the sender opens, with a thread at each end. A caller must know a secret from the address, but nothing is encrypted.
//
//     cc -O2 -shared -fPIC -pthread two_sided.c -o sockets.so

#define _GNU_SOURCE
#include "rdt_transport.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct {
    char port[8];
    uint64_t secret;
} Address;

// What a sender says first.
typedef struct {
    uint64_t secret;
    uint64_t sender;
} Greeting;

typedef struct Queued {
    const rdt_transfer *transfer;
    struct Queued *next;
} Queued;

typedef struct {
    // The transfers that its thread has yet to begin.
    Queued *first, *last;
    // It is -1 unless a thread serves the lane.
    int socket;
    // Once it has one, every transfer fails.
    int error;
    pthread_cond_t changed;
} Lane;

// It is never freed, so a thread of a dead peer can still find out that it is to end.
typedef struct {
    Lane out, in;
    Address address;
    struct addrinfo *route;
    bool is_connected;
} Peer;

static const rdt_worker *worker;
static Address own;
static int listener;
// It guards `peers` and all lanes.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Peer *peers[1 << 16];

static void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) {
        abort();
    }
    return memory;
}

static Peer *peer_of(uint16_t id) {
    pthread_mutex_lock(&lock);
    if (!peers[id]) {
        peers[id] = allocate(sizeof(Peer));
        peers[id]->out = peers[id]->in = (Lane){.socket = -1, .changed = PTHREAD_COND_INITIALIZER};
    }
    Peer *peer = peers[id];
    pthread_mutex_unlock(&lock);
    return peer;
}

// Here and below, an `int` result is 0 or an errno.
static int start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, argument);
    return error ? error : pthread_detach(thread);
}

static int look_up(const char *ip, const char *port, struct addrinfo **found) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    return getaddrinfo(ip, port, &hints, found) ? EADDRNOTAVAIL : 0;
}

// Sends or receives all the parts, and changes them as it goes.
static int move_all(int socket, bool sends, struct iovec *parts, size_t count) {
    while (count > 0) {
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
        ssize_t moved = sends ? sendmsg(socket, &message, MSG_NOSIGNAL) : recvmsg(socket, &message, MSG_WAITALL);
        if (moved < 0 && errno == EINTR) {
            continue;
        }
        if (moved <= 0) {
            return moved < 0 ? errno : ECONNRESET;
        }
        for (; count > 0 && (size_t)moved >= parts->iov_len; parts++, count--) {
            moved -= parts->iov_len;
        }
        if (count > 0) {
            *parts = (struct iovec){(uint8_t *)parts->iov_base + moved, parts->iov_len - moved};
        }
    }
    return 0;
}

static int move_transfer(int socket, bool sends, const rdt_transfer *transfer) {
    struct iovec parts[RDT_TRANSFER_MAX_SEGMENTS];
    for (uint32_t i = 0; i < transfer->segment_count; i++) {
        const rdt_segment *segment = &transfer->segments[i];
        parts[i] =
            (struct iovec){worker->pool + (sends ? segment->source_offset : segment->target_offset), segment->size};
    }
    return move_all(socket, sends, parts, transfer->segment_count);
}

// The caller holds the lock.
static const rdt_transfer *take_first(Lane *lane) {
    Queued *queued = lane->first;
    const rdt_transfer *transfer = queued->transfer;
    lane->first = queued->next;
    free(queued);
    return transfer;
}

// Fails the lane's queued transfers. The shutdown fails the one that is moving, and those at the other end.
static void fail(Lane *lane, int error) {
    pthread_mutex_lock(&lock);
    lane->error = lane->error ? lane->error : error;
    if (lane->socket >= 0) {
        shutdown(lane->socket, SHUT_RDWR);
    }
    while (lane->first) {
        worker->done(worker, take_first(lane)->id, strerror(lane->error));
    }
    pthread_cond_signal(&lane->changed);
    pthread_mutex_unlock(&lock);
}

// Moves the lane's transfers in order, until it fails.
static void serve(Lane *lane, int socket, bool sends) {
    pthread_mutex_lock(&lock);
    lane->socket = socket;
    while (!lane->error) {
        if (!lane->first) {
            pthread_cond_wait(&lane->changed, &lock);
            continue;
        }
        const rdt_transfer *transfer = take_first(lane);
        pthread_mutex_unlock(&lock);
        int error = move_transfer(socket, sends, transfer);
        worker->done(worker, transfer->id, error ? strerror(error) : NULL);
        if (error) {
            fail(lane, error);
        }
        pthread_mutex_lock(&lock);
    }
    lane->socket = -1;
    pthread_mutex_unlock(&lock);
}

static void *run_sender(void *argument) {
    Peer *peer = argument;
    Greeting greeting = {.secret = peer->address.secret, .sender = worker->id};
    int out = socket(peer->route->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int error = out < 0 || connect(out, peer->route->ai_addr, peer->route->ai_addrlen) < 0 ? errno : 0;
    freeaddrinfo(peer->route);
    if (!error) {
        setsockopt(out, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        error = move_all(out, true, &(struct iovec){&greeting, sizeof greeting}, 1);
    }
    if (error) {
        fail(&peer->out, error);
    } else {
        serve(&peer->out, out, true);
    }
    close(out);
    return NULL;
}

static void *run_receiver(void *argument) {
    int in = (int)(intptr_t)argument;
    Greeting greeting;
    if (!move_all(in, false, &(struct iovec){&greeting, sizeof greeting}, 1) && greeting.secret == own.secret) {
        serve(&peer_of(greeting.sender)->in, in, false);
    }
    close(in);
    return NULL;
}

static void *run_listener(void *argument) {
    (void)argument;
    for (;;) {
        int in = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (in < 0) {
            // There may be no descriptor free just now.
            usleep(10000);
        } else if (start_thread(run_receiver, (void *)(intptr_t)in)) {
            close(in);
        }
    }
    return NULL;
}

static const char *sockets_open(const rdt_worker *given) {
    worker = given;
    struct addrinfo *place;
    if (look_up(worker->bind_ip, "0", &place)) {
        return "the address to listen on is not numeric";
    }
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    listener = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool has_failed = listener < 0 || bind(listener, place->ai_addr, place->ai_addrlen) < 0 ||
                      listen(listener, SOMAXCONN) < 0 || getsockname(listener, (struct sockaddr *)&bound, &size) < 0 ||
                      getrandom(&own.secret, sizeof own.secret, 0) < 0;
    int error = has_failed ? errno : start_thread(run_listener, NULL);
    freeaddrinfo(place);
    if (error) {
        return strerror(error);
    }
    error = getnameinfo((struct sockaddr *)&bound, size, NULL, 0, own.port, sizeof own.port, NI_NUMERICSERV);
    return error ? gai_strerror(error) : NULL;
}

// A socket needs no registered memory, so the address never changes.
static const char *sockets_expose(uint64_t size, rdt_address *address) {
    (void)size;
    *address = (rdt_address){.data = &own, .size = sizeof own};
    return NULL;
}

static const char *sockets_connect(uint32_t id, const char *ip, rdt_address address) {
    Peer *peer = peer_of(id);
    if (peer->is_connected) {
        return NULL;
    }
    peer->is_connected = true;
    memcpy(&peer->address, address.data, sizeof(Address));
    int error = look_up(ip, peer->address.port, &peer->route);
    if (!error) {
        error = start_thread(run_sender, peer);
    }
    return error ? strerror(error) : NULL;
}

static void sockets_disconnect(uint32_t id) {
    fail(&peer_of(id)->out, ECONNABORTED);
    fail(&peer_of(id)->in, ECONNABORTED);
}

static void enqueue(Lane *lane, const rdt_transfer *transfer) {
    pthread_mutex_lock(&lock);
    if (lane->error) {
        worker->done(worker, transfer->id, strerror(lane->error));
    } else {
        Queued *queued = allocate(sizeof(Queued));
        queued->transfer = transfer;
        if (lane->first) {
            lane->last->next = queued;
        } else {
            lane->first = queued;
        }
        lane->last = queued;
        pthread_cond_signal(&lane->changed);
    }
    pthread_mutex_unlock(&lock);
}

static void sockets_send(const rdt_transfer *transfer) { enqueue(&peer_of(transfer->peer)->out, transfer); }

static void sockets_receive(const rdt_transfer *transfer) { enqueue(&peer_of(transfer->peer)->in, transfer); }

const rdt_transport *rdt_transport_plugin(void) {
    static const rdt_transport transport = {
        .version = RDT_TRANSPORT_VERSION,
        .flags = RDT_TRANSPORT_CROSSES_HOSTS,
        .name = "sockets",
        .open = sockets_open,
        .expose = sockets_expose,
        .connect = sockets_connect,
        .disconnect = sockets_disconnect,
        .send = sockets_send,
        .receive = sockets_receive,
    };
    return &transport;
}
