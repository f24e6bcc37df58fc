// The example in the docs, word for word, and what it needs to run.
#include "programs.h"

typedef struct {
} Peer;

static rdt_error produce(Peer *) {
    rdt_actor to;
    rdt_stream kernels, sends;
    rdt_tensor x;
    rdt_op filled;
    RDT_TRY(rdt_parameters(&to));
    RDT_TRY(rdt_stream_create(&kernels));
    RDT_TRY(rdt_stream_create(&sends));
    RDT_TRY(rdt_manual_allocate(&x, "F32", RDT_SHAPE(1024)));
    RDT_TRY(rdt_stream_fill(kernels, x, 7, 0));
    RDT_TRY(rdt_stream_record(&filled, kernels));
    RDT_TRY(rdt_stream_wait(sends, filled));
    RDT_TRY(rdt_stream_send(sends, x, to));
    RDT_TRY(rdt_stream_synchronize(sends));
    return rdt_free_now(x);
}

static rdt_error consume(Peer *) {
    rdt_actor sender;
    rdt_stream stream;
    rdt_tensor x;
    rdt_checksum checksum;
    RDT_TRY(rdt_parameters(&sender));
    RDT_TRY(rdt_stream_create(&stream));
    RDT_TRY(rdt_manual_allocate(&x, "F32", RDT_SHAPE(1024)));
    RDT_TRY(rdt_stream_recv(stream, x, sender));
    RDT_TRY(rdt_stream_checksum(&checksum, stream, x));
    return rdt_return(checksum);
}

RDT_ACTOR(Peer, NULL, {"produce", produce}, {"consume", consume});

rdt_error send_example(char **) {
    rdt_actor a, b;
    rdt_ref produced;
    rdt_checksum checksum;
    RDT_TRY(rdt_start_workers(NULL, 2));
    RDT_TRY(rdt_spawn(&a, "Peer"));
    RDT_TRY(rdt_spawn(&b, "Peer"));
    RDT_TRY(rdt_invoke(&produced, a, "produce", b));
    CALL(&checksum, b, "consume", a);
    RDT_TRY(rdt_get(NULL, produced));
    return rdt_result("checksum", checksum);
}
