/// Collectives. Each comes in two forms, which take the same arguments after their first:
///
/// - `rdt_group_NAME(&op, group, ...)` is a launch on the group, of managed tensors. Until the op is quiet, what it
///   reads is "shared" and what it writes is "busy".
/// - `rdt_plan_NAME(plan, ...)` adds a step.
///
/// A member's n-th collective meets every other member's n-th. If they differ, all fail with "mismatch".
/// A `reduction` is "sum", "prod", "min", "max" or "avg".
#pragma once

#include "values.h"

/// A number of rows for each rank. Zeroed, it splits evenly.
typedef struct {
    const int64_t *rows;
    size_t count;
} rdt_splits;

/// Splits that last as long as the enclosing block.
#define RDT_SPLITS(...)                                                                                                \
    ((rdt_splits){(const int64_t[]){__VA_ARGS__ __VA_OPT__(, ) 0}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)})

typedef struct {
    /// The rows of `out` that come from each rank.
    rdt_splits out_splits;
    /// The rows of `x` that go to each rank.
    rdt_splits in_splits;
} rdt_split_options;

/// Replaces every member's `x` by the reduction of all.
#define rdt_group_all_reduce(op, group, x, reduction) RDT__LAUNCH(op, group, rdt__all_reduce(x, reduction))
#define rdt_plan_all_reduce(plan, x, reduction) RDT__STEP(plan, rdt__all_reduce(x, reduction))

/// Replaces every other member's `x` by the root's.
#define rdt_group_broadcast(op, group, x, root) RDT__LAUNCH(op, group, rdt__broadcast(x, root))
#define rdt_plan_broadcast(plan, x, root) RDT__STEP(plan, rdt__broadcast(x, root))

/// Replaces the root's `x` by the reduction of all.
#define rdt_group_reduce(op, group, x, root, reduction) RDT__LAUNCH(op, group, rdt__reduce(x, root, reduction))
#define rdt_plan_reduce(plan, x, root, reduction) RDT__STEP(plan, rdt__reduce(x, root, reduction))

/// Joins the members' `x`, which may differ in size, along the first axis of every `out`.
#define rdt_group_all_gather(op, group, out, x) RDT__LAUNCH(op, group, rdt__all_gather(out, x))
#define rdt_plan_all_gather(plan, out, x) RDT__STEP(plan, rdt__all_gather(out, x))

/// Deals the reduction of the members' `x` out among their `out`, which may differ in size.
#define rdt_group_reduce_scatter(op, group, out, x, reduction)                                                         \
    RDT__LAUNCH(op, group, rdt__reduce_scatter(out, x, reduction))
#define rdt_plan_reduce_scatter(plan, out, x, reduction) RDT__STEP(plan, rdt__reduce_scatter(out, x, reduction))

/// Sends some rows of `x` to each member, and joins those that come in `out`. Options follow by name, such as
/// `.in_splits = RDT_SPLITS(1, 3)`. By default the rows are split evenly.
#define rdt_group_all_to_all(op, group, out, x, ...)                                                                   \
    RDT__LAUNCH(op, group, rdt__all_to_all(out, x, (rdt_split_options){__VA_ARGS__}))
#define rdt_plan_all_to_all(plan, out, x, ...)                                                                         \
    RDT__STEP(plan, rdt__all_to_all(out, x, (rdt_split_options){__VA_ARGS__}))

/// Joins the members' `x` in the root's `out`. At any other member, `out` may be empty: `(rdt_tensor){}`.
#define rdt_group_gather(op, group, out, x, root) RDT__LAUNCH(op, group, rdt__gather_at(out, x, root))
#define rdt_plan_gather(plan, out, x, root) RDT__STEP(plan, rdt__gather_at(out, x, root))

/// Deals the root's `x` out among the members' `out`. At any other member, `x` may be empty.
#define rdt_group_scatter(op, group, out, x, root) RDT__LAUNCH(op, group, rdt__scatter(out, x, root))
#define rdt_plan_scatter(plan, out, x, root) RDT__STEP(plan, rdt__scatter(out, x, root))

/// Ends once every member has come to it, after its queued work.
#define rdt_group_barrier(op, group) RDT__LAUNCH(op, group, rdt__barrier())
#define rdt_plan_barrier(plan) RDT__STEP(plan, rdt__barrier())

#define RDT__LAUNCH(op, group, ...) RDT__AT(rdt__group_collective(op, group, __VA_ARGS__))
#define RDT__STEP(plan, ...) RDT__AT(rdt__plan_collective(plan, __VA_ARGS__))

typedef struct {
    const char *kind;
    rdt_tensor out, x;
    int64_t root;
    const char *reduction;
    rdt_split_options splits;
} rdt__collective;

rdt__collective rdt__all_reduce(rdt_tensor x, const char *reduction);
rdt__collective rdt__broadcast(rdt_tensor x, int64_t root);
rdt__collective rdt__reduce(rdt_tensor x, int64_t root, const char *reduction);
rdt__collective rdt__all_gather(rdt_tensor out, rdt_tensor x);
rdt__collective rdt__reduce_scatter(rdt_tensor out, rdt_tensor x, const char *reduction);
rdt__collective rdt__all_to_all(rdt_tensor out, rdt_tensor x, rdt_split_options splits);
rdt__collective rdt__gather_at(rdt_tensor out, rdt_tensor x, int64_t root);
rdt__collective rdt__scatter(rdt_tensor out, rdt_tensor x, int64_t root);
rdt__collective rdt__barrier(void);

rdt_error rdt__group_collective(rdt_op *op, rdt_group group, rdt__collective call);
rdt_error rdt__plan_collective(rdt_plan plan, rdt__collective call);
