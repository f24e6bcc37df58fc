// Programs for the checkers and the simulator. The tests find a line by the comment at its end.
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "programs.h"

typedef struct {
    bool unused;
} Runner;

static rdt_error fill_twice(Runner *) {
    rdt_stream first, second;
    rdt_tensor tensor;
    RDT_TRY(rdt_stream_create(&first));
    RDT_TRY(rdt_stream_create(&second));
    RDT_TRY(rdt_manual_allocate(&tensor, "U8", RDT_SHAPE(64)));
    RDT_TRY(rdt_stream_fill(first, tensor, 1, 0));  // first fill
    RDT_TRY(rdt_stream_fill(second, tensor, 2, 0)); // second fill
    return RDT_OK;
}

static rdt_error draw(Runner *) {
    struct timespec time;
    uint32_t entropy;
    RDT_REQUIRE(usleep(1000) == 0 && clock_gettime(CLOCK_REALTIME, &time) == 0);
    RDT_REQUIRE(getentropy(&entropy, sizeof entropy) == 0);
    return rdt_return(rdt_list(time.tv_sec, time.tv_nsec, entropy, arc4random(), rand()));
}

RDT_ACTOR(Runner, NULL, {"fill_twice", fill_twice}, {"draw", draw});

static rdt_error start(rdt_actor runners[2]) {
    RDT_TRY(rdt_start_workers(NULL, 2));
    RDT_TRY(rdt_spawn(&runners[0], "Runner"));
    RDT_TRY(rdt_spawn(&runners[1], "Runner"));
    return rdt_ready(rdt_array(runners, 2));
}

rdt_error race(char **) {
    rdt_actor runner;
    RDT_TRY(rdt_spawn(&runner, "Runner"));
    CALL(NULL, runner, "fill_twice");
    return RDT_OK;
}

/// With `buggy`, it takes the answer to the first call to be the first that arrives.
rdt_error hasty(char **words) {
    rdt_actor runners[2];
    rdt_op answers[2];
    size_t first;
    RDT_TRY(start(runners));
    for (size_t i = 0; i < 2; i++) {
        rdt_ref drawn;
        RDT_TRY(rdt_invoke(&drawn, runners[i], "draw"));
        RDT_TRY(rdt_ref_fetch(&answers[i], drawn));
    }
    RDT_TRY(rdt_wait_any(&first, answers, 2));
    RDT_TRY(rdt_op_status(answers[strcmp(words[0], "buggy") == 0 ? 0 : first])); // hasty
    return rdt_wait_all(answers, 2);
}

rdt_error chance(char **) {
    rdt_actor runners[2];
    rdt_value drawn[2];
    RDT_TRY(start(runners));
    CALL(&drawn[0], runners[0], "draw");
    CALL(&drawn[1], runners[1], "draw");
    return rdt_result("drawn", rdt_array(drawn, 2));
}
