// What the bundled `bench` and `ping-pong` do, for comparison with Rust.
#include <stdlib.h>

#include "programs.h"

enum { TARGETS = 4, REPEATS = 5, SEED = 7 };

typedef struct {
    rdt_tensor received;
} Player;

static rdt_error make(Player *) {
    uint64_t bytes, seed;
    rdt_tensor tensor;
    RDT_TRY(rdt_parameters(&bytes, &seed));
    RDT_TRY(rdt_zeros(&tensor, "U8", RDT_SHAPE(bytes)));
    RDT_TRY(rdt_tensor_fill(tensor, seed, 0));
    return rdt_return(tensor);
}

static rdt_error pipeline(rdt_ref source, const rdt_tensor *targets, size_t iterations) {
    RDT_SCOPE;
    rdt_op fetches[TARGETS];
    for (size_t i = 0; i < iterations; i++) {
        rdt_op *oldest = &fetches[i % TARGETS];
        if (i >= TARGETS) {
            RDT_TRY(rdt_op_wait(*oldest));
            rdt_drop(*oldest);
        }
        RDT_TRY(rdt_ref_fetch(oldest, source, .into = rdt_pack(targets[i % TARGETS])));
    }
    return rdt_wait_all(fetches, iterations < TARGETS ? iterations : TARGETS);
}

static rdt_error measure(Player *) {
    rdt_ref source;
    uint64_t bytes;
    size_t iterations;
    rdt_tensor targets[TARGETS];
    RDT_TRY(rdt_parameters(&source, &bytes, &iterations));
    for (size_t i = 0; i < TARGETS; i++)
        RDT_TRY(rdt_zeros(&targets[i], "U8", RDT_SHAPE(bytes)));
    RDT_TRY(pipeline(source, targets, TARGETS));

    for (int repeat = 0; repeat < REPEATS; repeat++) {
        RDT_SCOPE;
        for (size_t i = 0; i < TARGETS; i++)
            RDT_TRY(rdt_tensor_fill(targets[i], SEED + 1, 0));
        RDT_TRY(rdt_synchronize());
        double start = rdt_now();
        RDT_TRY(pipeline(source, targets, iterations));
        RDT_TRY(rdt_observe("pipelined", "s", (rdt_now() - start) / iterations));
        for (size_t i = 0; i < TARGETS && i < iterations; i++) {
            bool arrived;
            RDT_TRY(rdt_tensor_matches(&arrived, targets[i], SEED, 0));
            RDT_REQUIRE(arrived);
        }
    }
    return RDT_OK;
}

static rdt_error answer(Player *self) {
    RDT_TRY(rdt_parameters(&self->received));
    return rdt_return(rdt_tensor_byte_size(rdt_keep(self->received)));
}

/// A call of its own, so that reading the bytes is no part of the timed round.
static rdt_error verify(Player *self) {
    uint64_t seed;
    bool arrived;
    rdt_checksum checksum;
    RDT_TRY(rdt_parameters(&seed));
    RDT_TRY(rdt_tensor_matches(&arrived, self->received, seed, 0));
    RDT_REQUIRE(arrived);
    RDT_TRY(rdt_tensor_checksum(&checksum, self->received));
    rdt_drop(self->received);
    return rdt_return(checksum);
}

RDT_ACTOR(Player, NULL, {"make", make}, {"measure", measure}, {"answer", answer}, {"verify", verify});

static rdt_error start(rdt_actor *a, rdt_actor *b) {
    RDT_TRY(rdt_start_workers(NULL, 2));
    RDT_TRY(rdt_spawn_with(a, "Player", rdt_list(), .worker = 0, .name = "a"));
    RDT_TRY(rdt_spawn_with(b, "Player", rdt_list(), .worker = 1, .name = "b"));
    return rdt_ready(*a, *b);
}

static rdt_error parse_count(uint64_t *count, const char *word) {
    char *end;
    *count = strtoull(word, &end, 10);
    return *end || *count == 0 || *word == '-' ? rdt_fail("usage", "%s is not a whole number above 0", word) : RDT_OK;
}

rdt_error bandwidth(char **words) {
    uint64_t bytes, iterations;
    rdt_actor sender, receiver;
    rdt_ref source;
    RDT_TRY(parse_count(&bytes, words[0]));
    RDT_TRY(parse_count(&iterations, words[1]));
    RDT_TRY(start(&sender, &receiver));
    RDT_TRY(rdt_invoke(&source, sender, "make", bytes, SEED));
    CALL(NULL, receiver, "measure", rdt_unfetched(source), bytes, iterations);
    return RDT_OK;
}

rdt_error ping_pong(char **words) {
    uint64_t rounds;
    rdt_actor a, b;
    RDT_TRY(parse_count(&rounds, words[0]));
    RDT_TRY(start(&a, &b));
    rdt_checksum sum = {};
    for (uint64_t round = 0; round < rounds; round++) {
        RDT_SCOPE;
        rdt_ref made, answered;
        uint64_t size;
        rdt_checksum checksum;
        double began = rdt_now();
        RDT_TRY(rdt_invoke(&made, a, "make", 8, round));
        RDT_TRY(rdt_invoke(&answered, b, "answer", made));
        rdt_drop(made);
        RDT_TRY(rdt_get(&size, answered));
        rdt_drop(answered);
        RDT_TRY(rdt_observe("round", "s", rdt_now() - began));
        CALL(&checksum, b, "verify", round);
        sum.bits += checksum.bits;
        rdt_progress(round + 1, rounds);
    }
    return rdt_result("checksum", sum);
}
