// Small workloads whose stories are known. The first argument chooses one.
#include <rdt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int holder;
    int sum;
} Node;

static rdt_error ask(rdt_actor actor, const char *method, int number) {
    RDT_SCOPE;
    rdt_ref asked;
    RDT_TRY(rdt_invoke(&asked, actor, method, number));
    return rdt_get(NULL, asked);
}

static rdt_error acquire(Node *self) {
    int ticket;
    RDT_TRY(rdt_parameters(&ticket));
    if (self->holder == 0) {
        self->holder = ticket;
    }
    return rdt_return((bool)(self->holder == ticket));
}

static rdt_error release(Node *self) {
    self->holder = 0;
    return RDT_OK;
}

static rdt_error work(Node *) {
    int ticket;
    rdt_actor lock;
    RDT_TRY(rdt_parameters(&ticket, &lock));
    RDT_TRY(ask(lock, "acquire", ticket));
    RDT_TRY(rdt_sleep(0.01));
    return ask(lock, "release", ticket);
}

static rdt_error add(Node *self) {
    int amount;
    RDT_TRY(rdt_parameters(&amount));
    self->sum += amount;
    return rdt_return(self->sum);
}

static rdt_error ignore(Node *) { return RDT_OK; }

static rdt_error say(Node *) {
    const char *text;
    RDT_TRY(rdt_parameters(&text));
    RDT_TRY(rdt_note("%s", text));
    return rdt_fail("said", "it has been said");
}

static rdt_error hand_on(Node *) {
    rdt_actor peer;
    rdt_tensor tensor;
    rdt_ref taken;
    RDT_TRY(rdt_parameters(&peer));
    RDT_TRY(rdt_zeros(&tensor, "F32", RDT_SHAPE(2, 3)));
    RDT_TRY(rdt_invoke(&taken, peer, "ignore", 4, tensor));
    return rdt_get(NULL, taken);
}

// One line fills 40 rows, and a second stream then races with the fill of row 2.
static rdt_error race(Node *) {
    rdt_stream first, second;
    rdt_tensor table, row;
    RDT_TRY(rdt_stream_create(&first));
    RDT_TRY(rdt_stream_create(&second));
    RDT_TRY(rdt_manual_allocate(&table, "U8", RDT_SHAPE(40, 10)));
    for (uint64_t i = 0; i < 40; i++) {
        RDT_TRY(rdt_tensor_slice(&row, table, 0, i, i + 1, 1));
        RDT_TRY(rdt_stream_fill(first, row, i, 0));
    }
    RDT_TRY(rdt_tensor_slice(&row, table, 0, 2, 3, 1));
    return rdt_stream_fill(second, row, 99, 0);
}

// It says that it has read the bytes before it reads them.
static rdt_error borrow(Node *) {
    rdt_region region;
    rdt_signal done;
    rdt_stream stream;
    rdt_tensor copy;
    bool matches;
    RDT_TRY(rdt_parameters(&region, &done));
    RDT_TRY(rdt_stream_create(&stream));
    RDT_TRY(rdt_manual_allocate(&copy, "U8", RDT_SHAPE(8)));
    RDT_TRY(rdt_stream_add_to_signal(stream, done, 2));
    RDT_TRY(rdt_stream_read_remote_speculative(stream, copy, region, 0));
    return rdt_stream_matches(&matches, stream, copy, 1, 0);
}

static rdt_error lend(Node *) {
    rdt_actor peer;
    rdt_stream stream;
    rdt_tensor block;
    rdt_region region;
    rdt_signal done;
    rdt_ref borrowed;
    rdt_op reached;
    uint64_t value;
    RDT_TRY(rdt_parameters(&peer));
    RDT_TRY(rdt_stream_create(&stream));
    RDT_TRY(rdt_manual_allocate(&block, "U8", RDT_SHAPE(8)));
    RDT_TRY(rdt_stream_fill(stream, block, 1, 0));
    RDT_TRY(rdt_stream_synchronize(stream));
    RDT_TRY(rdt_expose(&region, block));
    RDT_TRY(rdt_signal_create(&done));
    RDT_TRY(rdt_signal_poll(&value, done));
    RDT_TRY(rdt_invoke(&borrowed, peer, "borrow", region, done));
    RDT_TRY(rdt_signal_reached(&reached, done, 2));
    RDT_TRY(rdt_op_wait(reached));
    RDT_TRY(rdt_stream_fill(stream, block, 2, 0));
    return rdt_get(NULL, borrowed);
}

RDT_ACTOR(Node, NULL, {"acquire", acquire}, {"release", release}, {"work", work}, {"add", add}, {"ignore", ignore},
          {"say", say}, {"hand_on", hand_on}, {"race", race}, {"borrow", borrow}, {"lend", lend});

typedef struct {
    int unused;
} Broken;

static rdt_error refuse(Broken *) { return rdt_fail("broken", "no device"); }

static rdt_error never(Broken *) { return RDT_OK; }

RDT_ACTOR(Broken, refuse, {"never", never});

// A client that dies with the lock never gives it back. Many calls lie between that and the failure.
static rdt_error leak_lock(rdt_actor lock, rdt_actor client, int tries) {
    rdt_ref worked;
    RDT_TRY(rdt_invoke(&worked, client, "work", 7, lock));
    rdt_error error = rdt_get(NULL, worked);
    if (!rdt_error_is(error, "peer-lost")) {
        RDT_TRY(error);
    }
    for (int amount = 100; amount < 200; amount++) {
        RDT_TRY(ask(lock, "add", amount));
    }
    for (int i = 0; i < tries; i++) {
        RDT_SCOPE;
        rdt_ref asked;
        bool has_it;
        RDT_TRY(rdt_invoke(&asked, lock, "acquire", 8));
        RDT_TRY(rdt_get(&has_it, asked));
        if (has_it) {
            return RDT_OK;
        }
        RDT_TRY(rdt_sleep(60));
    }
    return rdt_fail("starved", "the lock is never free");
}

static rdt_error count_cases(const char *name, int own_names) {
    for (int i = 0; i < 3; i++) {
        RDT_TRY(rdt_sometimes("each turn", true));
        RDT_TRY(rdt_sometimes(name, false));
    }
    for (int i = 0; i < own_names; i++) {
        char own[48];
        snprintf(own, sizeof own, "seed %llu, %d", (unsigned long long)rdt_seed(), i);
        RDT_TRY(rdt_sometimes(own, true));
    }
    return rdt_sometimes("odd seed", rdt_seed() % 2 == 1);
}

int main(int argc, char **argv) {
    rdt_actor a, b;
    rdt_ref ref;
    const char *name = argv[1];
    RDT_TRY(rdt_start_workers(NULL, 2));
    RDT_TRY(rdt_spawn_with(&a, "Node", rdt_list(), .worker = 0, .name = "a"));
    RDT_TRY(rdt_spawn_with(&b, "Node", rdt_list(), .worker = 1, .name = "b"));
    if (strcmp(name, "lock") == 0) {
        if (argc > 3) {
            RDT_TRY(rdt_sleep(7200));
        }
        return leak_lock(a, b, atoi(argv[2]));
    } else if (strcmp(name, "cases") == 0) {
        return count_cases(argv[2], argc > 3 ? atoi(argv[3]) : 0);
    } else if (strcmp(name, "say") == 0) {
        RDT_TRY(rdt_invoke(&ref, a, "say", argv[2]));
    } else if (strcmp(name, "tensor") == 0) {
        RDT_TRY(rdt_invoke(&ref, a, "hand_on", b));
    } else if (strcmp(name, "signal") == 0) {
        RDT_TRY(rdt_invoke(&ref, a, "lend", b));
    } else if (strcmp(name, "race") == 0) {
        RDT_TRY(rdt_invoke(&ref, a, "race"));
    } else {
        RDT_TRY(rdt_spawn_with(&b, "Broken", rdt_list(), .name = "c"));
        return rdt_ready(b);
    }
    return rdt_get(NULL, ref);
}
