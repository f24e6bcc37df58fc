/// Waiting, as the rest of the SDK sees it.
#pragma once

#include "values.h"

rdt_error rdt__nanoseconds(uint64_t *nanoseconds, double seconds);

/// Unpacks the value of an op that has ended, or returns its error.
rdt_error rdt__unpack_op(rdt_value pattern, rdt_op op);

/// Waits until `needed` of the ops have ended. `ended`, unless NULL, gets the positions of all that have, to free.
rdt_error rdt__await(wit_list_u32 *ended, const rdt_op *ops, size_t count, size_t needed, double timeout);

/// Ops that the SDK has made for itself. Declared with OPS, they are dropped with their block.
typedef struct {
    rdt_op *items;
    size_t count;
} op_list;

void rdt__drop_ops(op_list *ops);

#define OPS(name, capacity)                                                                                            \
    [[gnu::cleanup(rdt__drop_ops)]] op_list name = {.items = rdt__resize(NULL, capacity, sizeof(rdt_op))}
