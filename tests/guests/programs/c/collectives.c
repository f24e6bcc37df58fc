// Every collective, as a call and as a step of a plan, and every call that casts.
#include <string.h>

#include "programs.h"

enum { SIZE = 3 };

#define ARRAY(type, ...) RDT_BYTES(((type[]){__VA_ARGS__}), sizeof((type[]){__VA_ARGS__}))
#define INTS(...) ARRAY(int32_t, __VA_ARGS__)
#define FLOATS(...) ARRAY(float, __VA_ARGS__)

/// Calls a collective and waits for it, or adds it to `plan` if there is one.
#define COLLECTIVE(name, ...)                                                                                            \
    ({                                                                                                                   \
        rdt_op op;                                                                                                       \
        plan.id ? rdt_plan_##name(plan __VA_OPT__(, ) __VA_ARGS__)                                                     \
                : rdt_group_##name(&op, self->group __VA_OPT__(, ) __VA_ARGS__) ?: rdt_op_wait(op); \
    })

#define HOLDS(tensor, expected)                                                                                        \
    do {                                                                                                               \
        rdt_bytes found, wanted = expected;                                                                            \
        RDT_TRY(rdt_tensor_read(&found, tensor));                                                                      \
        RDT_REQUIRE(found.size == wanted.size && memcmp(found.data, wanted.data, found.size) == 0);                    \
    } while (0)

typedef struct {
    rdt_group group;
    int rank;
} Rank;

static bool says(rdt_error error, const char *kind, const char *words) {
    return rdt_error_is(error, kind) && strstr(rdt_error_message(error), words);
}

/// For dtypes of four bytes.
static rdt_error holding(rdt_tensor *tensor, const char *dtype, rdt_bytes bytes) {
    RDT_TRY(rdt_zeros(tensor, dtype, RDT_SHAPE(bytes.size / 4)));
    return rdt_tensor_write(*tensor, bytes);
}

static rdt_error room(rdt_tensor *tensor, uint64_t count) { return rdt_zeros(tensor, "I32", RDT_SHAPE(count)); }

static rdt_error plan_if_asked(rdt_plan *plan, const Rank *self) {
    bool planned;
    RDT_TRY(rdt_parameters(&planned));
    *plan = (rdt_plan){};
    return planned ? rdt_plan_create(plan, self->group) : RDT_OK;
}

static rdt_error join(Rank *self) {
    RDT_TRY(rdt_parameters(&self->group));
    self->rank = rdt_group_rank(self->group);
    return RDT_OK;
}

static rdt_error each_collective(Rank *self) {
    int rank = self->rank;
    rdt_plan plan;
    rdt_tensor own, tens, summed, spread, product, joined, share, even, uneven, dealt, gathered = {}, deck = {};
    RDT_TRY(plan_if_asked(&plan, self));
    RDT_TRY(holding(&own, "I32", INTS(rank + 4)));
    RDT_TRY(holding(&tens, "I32", INTS(10 * rank, 10 * rank + 1, 10 * rank + 2)));
    RDT_TRY(holding(&summed, "I32", INTS(rank + 1, 10)));
    RDT_TRY(holding(&spread, "I32", INTS(rank)));
    RDT_TRY(holding(&product, "I32", INTS(rank + 2)));
    RDT_TRY(room(&joined, SIZE));
    RDT_TRY(room(&share, 1));
    RDT_TRY(room(&even, SIZE));
    RDT_TRY(room(&uneven, SIZE * rank));
    RDT_TRY(room(&dealt, 1));
    if (rank == 1)
        RDT_TRY(room(&gathered, SIZE));
    if (rank == 2)
        RDT_TRY(holding(&deck, "I32", INTS(7, 8, 9)));

    RDT_TRY(COLLECTIVE(all_reduce, summed, "sum"));
    RDT_TRY(COLLECTIVE(broadcast, spread, 1));
    RDT_TRY(COLLECTIVE(reduce, product, 2, "prod"));
    RDT_TRY(COLLECTIVE(all_gather, joined, own));
    RDT_TRY(COLLECTIVE(reduce_scatter, share, tens, "max"));
    RDT_TRY(COLLECTIVE(all_to_all, even, tens));
    RDT_TRY(COLLECTIVE(all_to_all, uneven, tens, .out_splits = RDT_SPLITS(rank, rank, rank),
                       .in_splits = RDT_SPLITS(0, 1, 2)));
    RDT_TRY(COLLECTIVE(gather, gathered, own, 1));
    RDT_TRY(COLLECTIVE(scatter, dealt, deck, 2));
    RDT_TRY(COLLECTIVE(barrier));
    if (plan.id) {
        RDT_TRY(rdt_plan_commit(plan));
        RDT_TRY(rdt_plan_run(plan));
    }

    HOLDS(summed, INTS(6, 30));
    HOLDS(spread, INTS(1));
    HOLDS(product, INTS(rank == 2 ? 24 : rank + 2));
    HOLDS(joined, INTS(4, 5, 6));
    HOLDS(share, INTS(20 + rank));
    HOLDS(even, INTS(rank, 10 + rank, 20 + rank));
    HOLDS(dealt, INTS(7 + rank));
    if (rank == 1) {
        HOLDS(uneven, INTS(0, 10, 20));
        HOLDS(gathered, INTS(4, 5, 6));
    }
    if (rank == 2)
        HOLDS(uneven, INTS(1, 2, 11, 12, 21, 22));
    return RDT_OK;
}

static rdt_error on_a_stream(Rank *self) {
    rdt_stream stream;
    rdt_tensor x;
    rdt_plan plan;
    rdt_bytes sum;
    RDT_TRY(rdt_stream_create(&stream));
    RDT_TRY(rdt_manual_allocate(&x, "I32", RDT_SHAPE(2)));
    RDT_TRY(rdt_stream_write(stream, x, INTS(self->rank, 5)));
    RDT_TRY(rdt_plan_create(&plan, self->group));
    RDT_TRY(rdt_plan_all_reduce(plan, x, "sum"));
    RDT_TRY(rdt_plan_commit(plan));
    RDT_TRY(rdt_stream_launch(stream, plan));
    RDT_TRY(rdt_stream_read(&sum, stream, x));
    RDT_REQUIRE(sum.size == 8 && memcmp(sum.data, (int32_t[]){3, 15}, sum.size) == 0);
    return RDT_OK;
}

static rdt_error disagree(Rank *self) {
    rdt_plan plan;
    rdt_tensor x;
    rdt_error error;
    RDT_TRY(plan_if_asked(&plan, self));
    RDT_TRY(room(&x, 1));
    if (self->rank == 1)
        error = COLLECTIVE(barrier); // the odd one
    else
        error = COLLECTIVE(all_reduce, x, "sum"); // the others
    if (plan.id)
        error = rdt_plan_commit(plan);
    RDT_REQUIRE(rdt_error_is(error, "mismatch"));
    return rdt_return(rdt_error_message(error));
}

/// BF16 has no 257, and 256 is the even one of its neighbours.
static rdt_error make_wide(rdt_tensor *wide) { return holding(wide, "F32", FLOATS(257, -1.5)); }

static rdt_error make(Rank *) {
    rdt_tensor wide;
    RDT_TRY(make_wide(&wide));
    return rdt_return(wide);
}

static rdt_error casts(Rank *self) {
    enum { COPIED, GOT, FETCHED, RECEIVED, TARGETS };
    rdt_ref source;
    rdt_op fetch;
    rdt_plan plan;
    rdt_tensor wide, widened, targets[TARGETS];
    RDT_TRY(rdt_parameters(&source));
    RDT_TRY(make_wide(&wide));
    RDT_TRY(rdt_zeros(&widened, "F64", RDT_SHAPE(2)));
    for (size_t i = 0; i < TARGETS; i++)
        RDT_TRY(rdt_zeros(&targets[i], "BF16", RDT_SHAPE(2)));
    RDT_REQUIRE(rdt_error_is(rdt_tensor_copy_from(targets[COPIED], wide), "mismatch"));
    RDT_TRY(rdt_tensor_cast_from(targets[COPIED], wide));
    RDT_REQUIRE(rdt_error_is(rdt_get(NULL, source, .into = rdt_pack(targets[GOT])), "mismatch"));
    RDT_TRY(rdt_get(NULL, source, .into = rdt_pack(targets[GOT]), .cast = true));
    RDT_TRY(rdt_ref_fetch(&fetch, source, .into = rdt_pack(targets[FETCHED]), .cast = true));
    RDT_TRY(rdt_op_wait(fetch));

    RDT_TRY(rdt_plan_create(&plan, self->group));
    RDT_TRY(rdt_plan_send(plan, wide, (self->rank + 1) % SIZE));
    RDT_TRY(rdt_plan_recv_cast(plan, targets[RECEIVED], (self->rank + SIZE - 1) % SIZE));
    RDT_TRY(rdt_plan_cast(plan, widened, targets[RECEIVED]));
    RDT_TRY(rdt_plan_commit(plan));
    RDT_TRY(rdt_plan_run(plan));
    for (size_t i = 0; i < TARGETS; i++)
        HOLDS(targets[i], ARRAY(uint16_t, 0x4380, 0xbfc0));
    HOLDS(widened, ARRAY(double, 256, -1.5));
    return RDT_OK;
}

static rdt_error scale(Rank *) {
    rdt_bytes values = FLOATS(448, 2, -896, 8);
    rdt_tensor wide, narrow, back, by_row;
    RDT_TRY(rdt_zeros(&wide, "F32", RDT_SHAPE(2, 2)));
    RDT_TRY(rdt_zeros(&narrow, "F8_E4M3", RDT_SHAPE(2, 2)));
    RDT_TRY(rdt_zeros(&back, "F32", RDT_SHAPE(2, 2)));
    RDT_TRY(rdt_zeros(&by_row, "F32", RDT_SHAPE(2, 1)));
    RDT_TRY(rdt_tensor_write(wide, values));
    RDT_TRY(rdt_tensor_quantize_from(narrow, wide, by_row, 1, 2));
    RDT_TRY(rdt_tensor_dequantize_from(back, narrow, by_row, 1, 2));
    HOLDS(by_row, FLOATS(1, 2));
    HOLDS(back, values);
    return RDT_OK;
}

static rdt_error misuse(Rank *self) {
    rdt_plan plan;
    rdt_tensor x, out;
    rdt_ref ref;
    rdt_value value;
    RDT_TRY(plan_if_asked(&plan, self));
    RDT_TRY(room(&x, SIZE));
    RDT_TRY(room(&out, SIZE));
    RDT_REQUIRE(says(COLLECTIVE(all_reduce, x, "mean"), "invalid", "mean"));
    RDT_REQUIRE(says(COLLECTIVE(all_reduce, x, NULL), "invalid", "reduction"));
    RDT_REQUIRE(says(COLLECTIVE(broadcast, x, -1), "invalid", "the root must be a rank, and is -1"));
    RDT_REQUIRE(says(COLLECTIVE(broadcast, x, SIZE), "out-of-bounds", "no rank 3"));
    RDT_REQUIRE(says(COLLECTIVE(gather, (rdt_tensor){}, x, self->rank), "invalid", "gather needs its out"));
    RDT_REQUIRE(says(COLLECTIVE(all_to_all, out, x, .in_splits = RDT_SPLITS()), "invalid", "`.in_splits` is empty"));
    RDT_REQUIRE(says(COLLECTIVE(all_to_all, out, x, .in_splits.count = SIZE), "invalid", "its rows are NULL"));
    RDT_REQUIRE(says(COLLECTIVE(all_to_all, out, x, .out_splits = RDT_SPLITS(4, -1, 0)), "invalid", "negative"));
    RDT_TRY(rdt_put(&ref, 1));
    RDT_REQUIRE(says(rdt_get(&value, ref, .cast = true), "invalid", "`.cast` needs `.into`"));
    return RDT_OK;
}

RDT_ACTOR(Rank, NULL, {"join", join}, {"each_collective", each_collective}, {"on_a_stream", on_a_stream},
          {"disagree", disagree}, {"make", make}, {"casts", casts}, {"scale", scale}, {"misuse", misuse});

static rdt_error call_all(rdt_value *answers, const rdt_actor *members, const char *method, rdt_value argument) {
    rdt_ref calls[SIZE];
    for (size_t i = 0; i < SIZE; i++)
        RDT_TRY(rdt_invoke(&calls[i], members[i], method, argument));
    return rdt_get(answers, rdt_array(calls, SIZE));
}

rdt_error collectives(char **) {
    rdt_actor members[SIZE];
    rdt_group group;
    rdt_ref source;
    rdt_value messages;
    RDT_TRY(rdt_start_workers(NULL, 2));
    for (size_t i = 0; i < SIZE; i++)
        RDT_TRY(rdt_spawn(&members[i], "Rank"));
    RDT_TRY(rdt_group_create(&group, rdt_array(members, SIZE)));
    RDT_TRY(call_all(NULL, members, "join", rdt_pack(group)));
    for (int planned = 0; planned < 2; planned++) {
        CALL(NULL, members[0], "misuse", (bool)planned);
        RDT_TRY(call_all(NULL, members, "each_collective", rdt_pack((bool)planned)));
    }
    RDT_TRY(call_all(NULL, members, "on_a_stream", rdt_pack(NULL)));
    RDT_TRY(rdt_invoke(&source, members[0], "make"));
    RDT_TRY(call_all(NULL, members, "casts", rdt_unfetched(source)));
    CALL(NULL, members[0], "scale");
    RDT_TRY(call_all(&messages, members, "disagree", rdt_pack((bool)true)));
    RDT_TRY(rdt_result("planned", messages));
    RDT_TRY(call_all(&messages, members, "disagree", rdt_pack((bool)false)));
    return rdt_result("direct", messages);
}
