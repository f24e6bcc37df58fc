// `-- BYTES STEP`: each of 256 workers fetches an object from every other. Each is STEP bytes larger than the last.
#include <rdt.h>
#include <stdlib.h>

enum { WORKERS = 256 };

typedef struct {
    int unused;
} Peer;

static rdt_error make(Peer *peer) {
    uint64_t bytes;
    rdt_tensor tensor;
    RDT_TRY(rdt_parameters(&bytes));
    RDT_TRY(rdt_zeros(&tensor, "U8", RDT_SHAPE(bytes)));
    return rdt_return(tensor);
}

static rdt_error take(Peer *peer) {
    rdt_value refs;
    RDT_TRY(rdt_parameters(&refs));
    return rdt_get(NULL, refs);
}

RDT_ACTOR(Peer, NULL, {"make", make}, {"take", take});

int main(int argc, char **argv) {
    static rdt_actor peers[WORKERS];
    static rdt_ref objects[WORKERS];
    static rdt_ref calls[WORKERS];
    RDT_TRY(rdt_start_workers(NULL, WORKERS));
    for (int number = 0; number < WORKERS; number++) {
        RDT_TRY(rdt_spawn(&peers[number], "Peer"));
        RDT_TRY(rdt_invoke(&objects[number], peers[number], "make", atoi(argv[1]) + number * atoi(argv[2])));
    }
    for (int number = 0; number < WORKERS; number++) {
        RDT_TRY(rdt_invoke(&calls[number], peers[number], "take", rdt_array(objects, WORKERS)));
    }
    return rdt_get(NULL, rdt_array(calls, WORKERS));
}
