#include "ops.h"

#include <stdlib.h>

#include "keys.h"
#include "payload.h"

rdt_error rdt__nanoseconds(uint64_t *nanoseconds, double seconds) {
    if (!(seconds >= 0))
        return rdt_fail("invalid", "%g is not a time in seconds", seconds);
    double rounded = seconds * 1e9 + 0.5;
    *nanoseconds = rounded < 0x1p64 ? (uint64_t)rounded : UINT64_MAX;
    return RDT_OK;
}

void rdt__drop_ops(op_list *ops) {
    for (size_t i = 0; i < ops->count; i++)
        rdt_drop(ops->items[i]);
    free(ops->items);
}

rdt_error rdt__await(wit_list_u32 *ended, const rdt_op *ops, size_t count, size_t needed, double timeout) {
    wit_option_u64 nanoseconds = {.present = timeout != RDT_FOREVER};
    TRY(rdt__nanoseconds(&nanoseconds.value, timeout));
    BUFFER(handles);
    for (size_t i = 0; i < count; i++)
        rdt__append(&handles, &(wit_handle){HOST(ops[i])}, sizeof(wit_handle));
    wit_list_u32 positions;
    TRY(wit_ops_wait(&positions, handle_list(handles), needed, nanoseconds));
    if (ended)
        *ended = positions;
    else
        free(positions.items);
    return RDT_OK;
}

static rdt_error read_tensors(rdt_value *list, wit_handle packed) {
    wit_list_handle tensors;
    TRY(wit_value_tensors(&tensors, packed));
    *list = rdt_new_list(tensors.count);
    for (size_t i = 0; i < tensors.count; i++)
        list->items[i] = rdt_pack(OWN(rdt_tensor, tensors.items[i]));
    free(tensors.items);
    return RDT_OK;
}

static rdt_error read_notification(rdt_value *map, wit_handle packed) {
    wit_list_handle writers;
    TRY(wit_value_actors(&writers, packed));
    rdt_actor writer = writers.count ? OWN(rdt_actor, writers.items[0]) : (rdt_actor){};
    wit_list_u8 message = wit_value_payload(packed);
    *map = rdt_map("sender", writer, "bytes", rdt__copy_bytes(RDT_IS_BYTES, message.items, message.count));
    free(writers.items);
    free(message.items);
    return RDT_OK;
}

static rdt_error read_contents(rdt_value *value, rdt_op op) {
    op_contents kind = *rdt__contents(op);
    wit_handle packed;
    TRY(wit_op_value(&packed, HOST(op)));
    CONTENTS(object);
    object.f1 = some(packed);
    if (kind != OBJECT)
        return kind == TENSOR_LIST ? read_tensors(value, packed) : read_notification(value, packed);
    object.f0 = wit_value_payload(packed);
    TRY(rdt__decode(value, object, (contents_list){}));
    return rdt__require_keys(*value, *rdt__target_keys(op));
}

rdt_error rdt__unpack_op(rdt_value pattern, rdt_op op) {
    rdt_value value = {};
    TRY(pattern.type == RDT_IS_NULL || *rdt__contents(op) == NO_CONTENTS ? rdt_op_status(op)
                                                                         : read_contents(&value, op));
    return rdt__unpack(pattern, value);
}

bool rdt_op_done(rdt_op op) { return wit_op_done(HOST(op)); }

rdt_error rdt_op_status(rdt_op op) {
    if (!*rdt__target_keys(op))
        return wit_op_status(HOST(op));
    // The fetch began before the object's keys were known, so it ends well only once they are compared.
    RDT_SCOPE;
    return read_contents(&(rdt_value){}, op);
}

rdt_error rdt__op_get(rdt_value pattern, rdt_op op, rdt_wait_options options) {
    bool needs_only_status = pattern.type == RDT_IS_NULL && !*rdt__target_keys(op);
    if (needs_only_status && options.timeout == RDT_FOREVER)
        return wit_op_wait(HOST(op));
    TRY(rdt__await(NULL, &op, 1, 1, options.timeout));
    return rdt__unpack_op(pattern, op);
}

void rdt_op_abort(rdt_op op) { wit_op_abort(HOST(op)); }

rdt_error rdt_op_quiet(rdt_op *quiet, rdt_op op) { return MAKE(quiet, wit_op_quiet, HOST(op)); }

rdt_error rdt__wait(rdt_value pattern, const rdt_op *ops, size_t count, size_t needed, rdt_wait_options options) {
    wit_list_u32 ended;
    TRY(rdt__await(&ended, ops, count, needed, options.timeout));
    rdt_value positions = rdt_array(ended.items, ended.count);
    free(ended.items);
    return rdt__unpack(pattern, positions);
}

rdt_error rdt__wait_any(size_t *position, const rdt_op *ops, size_t count, rdt_wait_options options) {
    wit_list_u32 ended;
    TRY(rdt__await(&ended, ops, count, 1, options.timeout));
    if (position)
        *position = ended.items[0];
    free(ended.items);
    return RDT_OK;
}

rdt_error rdt__wait_all(const rdt_op *ops, size_t count, rdt_wait_options options) {
    TRY(rdt__await(NULL, ops, count, count, options.timeout));
    for (size_t i = 0; i < count; i++)
        TRY(rdt_op_status(ops[i]));
    return RDT_OK;
}

rdt_error rdt_after(rdt_op *op, double seconds) {
    uint64_t nanoseconds;
    TRY(rdt__nanoseconds(&nanoseconds, seconds));
    return MAKE(op, wit_ops_timer, nanoseconds);
}

rdt_error rdt_sleep(double seconds) {
    RDT_SCOPE;
    rdt_op timer;
    TRY(rdt_after(&timer, seconds));
    return wit_op_wait(HOST(timer));
}

rdt_error rdt_record(rdt_op *op) { return MAKE(op, wit_ops_synchronize); }

rdt_error rdt_synchronize(void) {
    RDT_SCOPE;
    rdt_op drained;
    TRY(rdt_record(&drained));
    return wit_op_wait(HOST(drained));
}

double rdt_now(void) { return (double)wit_ops_now() / 1e9; }
