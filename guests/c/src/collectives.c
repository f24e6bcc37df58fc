#include "site.h"
#include "values.h"

rdt__collective rdt__all_reduce(rdt_tensor x, const char *reduction) {
    return (rdt__collective){.kind = "all_reduce", .x = x, .reduction = reduction};
}

rdt__collective rdt__broadcast(rdt_tensor x, int64_t root) {
    return (rdt__collective){.kind = "broadcast", .x = x, .root = root, .reduction = ""};
}

rdt__collective rdt__reduce(rdt_tensor x, int64_t root, const char *reduction) {
    return (rdt__collective){.kind = "reduce", .x = x, .root = root, .reduction = reduction};
}

rdt__collective rdt__all_gather(rdt_tensor out, rdt_tensor x) {
    return (rdt__collective){.kind = "all_gather", .out = out, .x = x, .reduction = ""};
}

rdt__collective rdt__reduce_scatter(rdt_tensor out, rdt_tensor x, const char *reduction) {
    return (rdt__collective){.kind = "reduce_scatter", .out = out, .x = x, .reduction = reduction};
}

rdt__collective rdt__all_to_all(rdt_tensor out, rdt_tensor x, rdt_split_options splits) {
    return (rdt__collective){.kind = "all_to_all", .out = out, .x = x, .reduction = "", .splits = splits};
}

rdt__collective rdt__gather_at(rdt_tensor out, rdt_tensor x, int64_t root) {
    return (rdt__collective){.kind = "gather", .out = out, .x = x, .root = root, .reduction = ""};
}

rdt__collective rdt__scatter(rdt_tensor out, rdt_tensor x, int64_t root) {
    return (rdt__collective){.kind = "scatter", .out = out, .x = x, .root = root, .reduction = ""};
}

rdt__collective rdt__barrier(void) { return (rdt__collective){.kind = "barrier", .reduction = ""}; }

/// A call as the host takes it.
typedef struct {
    wit_string kind, reduction;
    wit_option_handle out, x;
    uint32_t root;
    wit_list_u64 splits[2];
} host_call;

static wit_option_handle unless_empty(rdt_tensor view) { return view.id ? some(HOST(view)) : (wit_option_handle){}; }

static rdt_error check_splits(wit_list_u64 *rows, rdt_splits splits, const char *name) {
    // The host would take it for an even split.
    if (splits.rows && splits.count == 0)
        return rdt_fail("invalid", "`.%s` is empty; give rows for each member, or leave it out to split evenly", name);
    if (!splits.rows && splits.count > 0)
        return rdt_fail("invalid", "`.%s` has a count of %zu, and its rows are NULL", name, splits.count);
    for (size_t rank = 0; rank < splits.count; rank++)
        if (splits.rows[rank] < 0)
            return rdt_fail("invalid", "`.%s` gives rank %zu a negative number of rows: %lld", name, rank,
                            (long long)splits.rows[rank]);
    *rows = (wit_list_u64){(uint64_t *)splits.rows, splits.count};
    return RDT_OK;
}

static rdt_error prepare(host_call *ready, rdt__collective call) {
    if (call.root < 0 || call.root > UINT32_MAX)
        return rdt_fail("invalid", "the root must be a rank, and is %lld", (long long)call.root);
    *ready = (host_call){.out = unless_empty(call.out), .x = unless_empty(call.x), .root = (uint32_t)call.root};
    TRY(rdt__string(&ready->kind, call.kind, "kind"));
    TRY(rdt__string(&ready->reduction, call.reduction, "reduction"));
    TRY(check_splits(&ready->splits[0], call.splits.out_splits, "out_splits"));
    return check_splits(&ready->splits[1], call.splits.in_splits, "in_splits");
}

rdt_error rdt__group_collective(rdt_op *op, rdt_group group, rdt__collective call) {
    host_call ready;
    TRY(prepare(&ready, call));
    return MAKE(op, wit_plans_begin_collective, group.id, ready.kind, ready.out, ready.x, ready.root, ready.reduction,
                (wit_list_list_u64){ready.splits, 2}, rdt__site());
}

rdt_error rdt__plan_collective(rdt_plan plan, rdt__collective call) {
    host_call ready;
    TRY(prepare(&ready, call));
    return wit_plan_collective(HOST(plan), ready.kind, ready.out, ready.x, ready.root, ready.reduction,
                               (wit_list_list_u64){ready.splits, 2}, rdt__site());
}
