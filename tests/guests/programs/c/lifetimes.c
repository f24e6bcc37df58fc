// When handles and memory end, and that nothing piles up.
#include <stdlib.h>
#include <string.h>

#include "programs.h"

typedef struct {
    rdt_value kept;
} Holder;

static rdt_error report_used(const char *key) {
    RDT_TRY(rdt_synchronize());
    return rdt_result(key, rdt_memory_used());
}

static rdt_error leave_early(void) {
    RDT_SCOPE;
    rdt_tensor tensor;
    RDT_TRY(rdt_zeros(&tensor, "U8", RDT_SHAPE(4096)));
    RDT_TRY(report_used("1 in a scope"));
    return rdt_fail("early", "the error outlasts the scope");
}

static rdt_error hold(Holder *self) {
    RDT_REQUIRE(rdt_error_is(leave_early(), "early"));
    RDT_TRY(report_used("2 after the scope"));
    rdt_tensor kept, passing, dropped;
    char name[] = "kept";
    RDT_TRY(rdt_zeros(&dropped, "U8", RDT_SHAPE(256)));
    rdt_drop(dropped);
    RDT_TRY(rdt_zeros(&kept, "U8", RDT_SHAPE(1024)));
    // `kept` has taken its place in the SDK's table.
    rdt_drop(dropped);
    RDT_TRY(rdt_zeros(&passing, "U8", RDT_SHAPE(2048)));
    self->kept = rdt_keep(rdt_map(name, rdt_list(kept)));
    memset(name, 'x', 4);
    return report_used("3 in the call");
}

static rdt_error let_go(Holder *self) {
    rdt_tensor tensor;
    RDT_TRY(report_used("4 after the call"));
    RDT_TRY(rdt_unpack(rdt_map("kept", rdt_list(&tensor)), self->kept));
    RDT_REQUIRE(rdt_tensor_byte_size(tensor) == 1024);
    rdt_drop(self->kept);
    rdt_drop(self->kept);
    return report_used("5 after the drop");
}

[[clang::import_module("rdt:host/objects@1.1.0"), clang::import_name("[constructor]put-options")]]
uint32_t new_host_handle(void);
[[clang::import_module("rdt:host/objects@1.1.0"), clang::import_name("[resource-drop]put-options")]]
void drop_host_handle(uint32_t handle);

/// This instance's pages of memory, and the size of its table of the host's handles. Free places in that table are
/// used before it grows, so the highest of many new handles shows whether any have leaked.
static rdt_value footprint(void) {
    uint32_t handles[512], highest = 0;
    for (size_t i = 0; i < 512; i++) {
        handles[i] = new_host_handle();
        highest = handles[i] > highest ? handles[i] : highest;
    }
    for (size_t i = 0; i < 512; i++)
        drop_host_handle(handles[i]);
    return rdt_list(__builtin_wasm_memory_size(0), highest);
}

static rdt_error measure(Holder *) { return rdt_return(footprint()); }

static rdt_error produce(Holder *) {
    rdt_tensor tensor;
    rdt_ref ref;
    RDT_TRY(rdt_zeros(&tensor, "U8", RDT_SHAPE(4, 64), .memory = "host"));
    RDT_TRY(rdt_put(&ref, tensor, .copy = true));
    RDT_TRY(rdt_return("replaced"));
    return rdt_return(rdt_map("tensor", tensor, "ref", ref, "me", rdt_this_actor(), "device", rdt_device()));
}

static rdt_error consume(Holder *self) {
    rdt_ref ref;
    rdt_tensor tensor, copy;
    rdt_bytes bytes;
    rdt_stream stream;
    rdt_drop(self->kept);
    RDT_TRY(rdt_parameters(&self->kept, NULL));
    self->kept = rdt_keep(self->kept);
    RDT_TRY(rdt_unpack(rdt_map("tensor", &tensor, "ref", &ref), self->kept));
    RDT_TRY(rdt_get(&copy, ref, .into = rdt_pack(tensor), .timeout = 600));
    RDT_TRY(rdt_tensor_read(&bytes, copy));
    RDT_TRY(rdt_stream_create(&stream));
    RDT_TRY(rdt_manual_allocate(&copy, rdt_tensor_dtype(tensor), rdt_tensor_shape(tensor)));
    RDT_TRY(rdt_stream_write(stream, copy, bytes));
    RDT_TRY(rdt_stream_synchronize(stream));
    RDT_REQUIRE(rdt_error_is(rdt_invoke(NULL, rdt_this_actor(), "produce", ref, &bytes), "invalid"));
    RDT_TRY(rdt_return(tensor));
    return rdt_tensor_slice(&copy, tensor, 9, 0, 1, 1);
}

static rdt_error oversleep(Holder *) { return rdt_sleep(3600); }

static rdt_error give_up(Holder *) {
    rdt_ref late;
    rdt_tensor target;
    RDT_TRY(rdt_parameters(rdt_list(&late)));
    RDT_TRY(rdt_zeros(&target, "U8", RDT_SHAPE(8)));
    RDT_REQUIRE(rdt_error_is(rdt_get(NULL, late, .into = rdt_pack(target), .timeout = 0.001), "timeout"));
    return rdt_tensor_fill(target, 1, 0);
}

RDT_ACTOR(Holder, NULL, {"oversleep", oversleep}, {"give_up", give_up}, {"hold", hold}, {"let_go", let_go},
          {"measure", measure}, {"produce", produce}, {"consume", consume});

rdt_error lifetimes(char **) {
    rdt_actor holder;
    RDT_TRY(rdt_spawn(&holder, "Holder"));
    CALL(NULL, holder, "hold");
    CALL(NULL, holder, "let_go");
    rdt_actor sleeper;
    rdt_ref late;
    RDT_TRY(rdt_spawn(&sleeper, "Holder"));
    RDT_TRY(rdt_invoke(&late, sleeper, "oversleep"));
    CALL(NULL, holder, "give_up", rdt_list(late));
    rdt_ref_cancel(late, false);
    return RDT_OK;
}

static rdt_error churn(const char *key, rdt_actor producer, rdt_actor consumer, int rounds) {
    for (int round = 0; round < rounds; round++) {
        RDT_SCOPE;
        rdt_ref made, consumed;
        RDT_TRY(rdt_invoke_with(&made, producer, "produce", rdt_list(), .copy = true));
        RDT_TRY(rdt_invoke(&consumed, consumer, "consume", made, rdt_list(made, rdt_format("%99d", round))));
        RDT_REQUIRE(rdt_error_is(rdt_get(NULL, consumed), "out-of-bounds"));
        RDT_TRY(rdt_ready(producer, consumer));
    }
    rdt_value theirs[2];
    CALL(&theirs[0], producer, "measure");
    CALL(&theirs[1], consumer, "measure");
    return rdt_result(key, rdt_list(footprint(), theirs[0], theirs[1]));
}

rdt_error endurance(char **words) {
    rdt_actor producer, consumer;
    RDT_TRY(rdt_start_workers(NULL, 2));
    RDT_TRY(rdt_spawn(&producer, "Holder"));
    RDT_TRY(rdt_spawn(&consumer, "Holder"));
    RDT_TRY(churn("early", producer, consumer, 200));
    return churn("late", producer, consumer, atoi(words[0]));
}
