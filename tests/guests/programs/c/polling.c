// Each kind of get, polled with a timeout that is shorter than its copy. The test counts the transfers.
#include "programs.h"

enum { SIZE = 2 << 20 };

#define POLL(...)                                                                                                      \
    for (rdt_error error; (error = rdt_get(__VA_ARGS__, .timeout = 0));) {                                             \
        RDT_REQUIRE(rdt_error_is(error, "timeout"));                                                                   \
        RDT_TRY(rdt_sleep(0.001));                                                                                     \
    }

typedef struct {
    bool unused;
} Poller;

static rdt_error make_tied(Poller *) {
    rdt_tensor tensor;
    RDT_TRY(rdt_zeros(&tensor, "U8", RDT_SHAPE(SIZE)));
    RDT_TRY(rdt_tensor_fill(tensor, 1, 0));
    return rdt_return(rdt_list(tensor, tensor));
}

static rdt_error poll_all(Poller *) {
    rdt_ref one, placed, first, second;
    rdt_tensor got[4], other;
    RDT_TRY(rdt_parameters(rdt_list(&one, &placed, &first, &second)));
    RDT_TRY(rdt_zeros(&got[0], "U8", RDT_SHAPE(SIZE)));
    POLL(NULL, placed, .into = rdt_list(got[0], got[0]));
    POLL(rdt_list(&other, &got[1]), one);
    POLL(rdt_list(rdt_list(&other, &got[2]), rdt_list(&other, &got[3])), rdt_list(first, second));
    for (size_t i = 0; i < 4; i++) {
        bool matches;
        RDT_TRY(rdt_tensor_matches(&matches, got[i], 1, 0));
        RDT_REQUIRE(matches);
    }
    return RDT_OK;
}

RDT_ACTOR(Poller, NULL, {"make", make_tied}, {"poll", poll_all});

rdt_error polling(char **) {
    rdt_actor maker, poller;
    rdt_ref made[4];
    RDT_TRY(rdt_start_workers(NULL, 2));
    RDT_TRY(rdt_spawn(&maker, "Poller"));
    RDT_TRY(rdt_spawn(&poller, "Poller"));
    for (size_t i = 0; i < 4; i++)
        RDT_TRY(rdt_invoke(&made[i], maker, "make"));
    CALL(NULL, poller, "poll", rdt_array(made, 4));
    return RDT_OK;
}
