// rdt-host's side of the two works that no bundled workload does.
//
//   start                        prints the wall-clock time at which the receiver had the first tensor
//   ROUNDS IN_FLIGHT PHASES      times rounds like those of `ping-pong`, many at once, as the metric "round"
#include <rdt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BYTES = 8 };

typedef struct {
    rdt_tensor *received;
    size_t count;
} Player;

static rdt_error construct(Player *self) {
    size_t rounds;
    RDT_TRY(rdt_parameters(&rounds));
    self->received = calloc(rounds, sizeof *self->received);
    RDT_REQUIRE(self->received != NULL);
    return RDT_OK;
}

static rdt_error make(Player *) {
    uint64_t seed;
    rdt_tensor tensor;
    RDT_TRY(rdt_parameters(&seed));
    RDT_TRY(rdt_zeros(&tensor, "U8", RDT_SHAPE(BYTES)));
    RDT_TRY(rdt_tensor_fill(tensor, seed, 0));
    return rdt_return(tensor);
}

static rdt_error answer(Player *self) {
    rdt_tensor tensor;
    RDT_TRY(rdt_parameters(&tensor));
    self->received[self->count++] = rdt_keep(tensor);
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return rdt_return(now.tv_sec + now.tv_nsec * 1e-9);
}

static rdt_error check(Player *self) {
    size_t rounds;
    RDT_TRY(rdt_parameters(&rounds));
    RDT_REQUIRE(self->count == rounds);
    for (size_t round = 0; round < rounds; round++) {
        bool arrived;
        RDT_TRY(rdt_tensor_matches(&arrived, self->received[round], round, 0));
        RDT_REQUIRE(arrived);
        rdt_drop(self->received[round]);
    }
    self->count = 0;
    return RDT_OK;
}

RDT_ACTOR(Player, construct, {"make", make}, {"answer", answer}, {"check", check});

static rdt_actor a, b;

static rdt_error spawn(size_t rounds) {
    RDT_TRY(rdt_start_workers(NULL, 2));
    RDT_TRY(rdt_spawn_with(&a, "Player", rdt_list(rounds), .worker = 0, .name = "a"));
    return rdt_spawn_with(&b, "Player", rdt_list(rounds), .worker = 1, .name = "b");
}

static rdt_error begin_round(rdt_ref *answered, size_t round) {
    rdt_ref made;
    RDT_TRY(rdt_invoke(&made, a, "make", round));
    RDT_TRY(rdt_invoke(answered, b, "answer", made));
    rdt_drop(made);
    return RDT_OK;
}

static rdt_error check_rounds(size_t rounds) {
    rdt_ref checked;
    RDT_TRY(rdt_invoke(&checked, b, "check", rounds));
    return rdt_get(NULL, checked);
}

static rdt_error first_transfer(void) {
    rdt_ref answered;
    double moment;
    RDT_TRY(spawn(1));
    RDT_TRY(begin_round(&answered, 0));
    RDT_TRY(rdt_get(&moment, answered));
    RDT_TRY(check_rounds(1));
    printf("%.6f\n", moment);
    return RDT_OK;
}

static rdt_error phase(size_t rounds, size_t in_flight, rdt_ref *answers) {
    for (size_t round = 0; round < rounds + in_flight; round++) {
        RDT_SCOPE;
        rdt_ref *oldest = &answers[round % in_flight];
        if (round >= in_flight) {
            RDT_TRY(rdt_get(NULL, *oldest));
            rdt_drop(*oldest);
        }
        if (round < rounds) {
            RDT_TRY(begin_round(oldest, round));
            *oldest = rdt_keep(*oldest);
        }
    }
    return RDT_OK;
}

static rdt_error rounds_in_flight(size_t rounds, size_t in_flight, int phases) {
    rdt_ref answers[in_flight];
    RDT_TRY(spawn(rounds));
    for (int number = 0; number <= phases; number++) {
        double start = rdt_now();
        RDT_TRY(phase(rounds, in_flight, answers));
        // The first phase warms up.
        if (number > 0)
            RDT_TRY(rdt_observe("round", "s", (rdt_now() - start) / rounds));
        RDT_TRY(check_rounds(rounds));
    }
    return RDT_OK;
}

int main(int count, char **words) {
    if (count == 2 && strcmp(words[1], "start") == 0)
        return first_transfer();
    if (count != 4 || atoi(words[1]) < 1 || atoi(words[2]) < 1 || atoi(words[3]) < 1)
        return rdt_fail("usage", "give `start`, or ROUNDS, IN_FLIGHT and PHASES, each above 0");
    return rounds_in_flight(atoi(words[1]), atoi(words[2]), atoi(words[3]));
}
