// Values on their way through an actor and back, and values that do not fit.
#include <math.h>
#include <string.h>

#include "programs.h"

typedef struct {
    rdt_tensor own;
} Mirror;

static rdt_error echo(Mirror *) {
    rdt_value value;
    RDT_TRY(rdt_parameters(&value));
    return rdt_return(value);
}

static rdt_error nest(Mirror *self) {
    rdt_ref ref;
    RDT_TRY(rdt_zeros(&self->own, "U8", RDT_SHAPE(64)));
    RDT_TRY(rdt_tensor_fill(rdt_keep(self->own), 3, 0));
    RDT_TRY(rdt_put(&ref, "behind a ref"));
    return rdt_return(
        rdt_map("tensors", rdt_list(self->own, rdt_map(5, self->own)), "ref", ref, "me", rdt_this_actor()));
}

static rdt_error inspect(Mirror *) {
    rdt_tensor first, second;
    rdt_ref ref;
    rdt_actor maker;
    const char *plain, *behind;
    bool matches[2];
    RDT_TRY(rdt_parameters(&plain, rdt_map("me", &maker, "tensors", rdt_list(&first, rdt_map(5, &second))),
                           rdt_map("ref", &ref)));
    RDT_TRY(rdt_tensor_matches(&matches[0], first, 3, 0));
    RDT_TRY(rdt_tensor_matches(&matches[1], second, 3, 0));
    RDT_TRY(rdt_get(&behind, ref));
    return rdt_return(rdt_list(plain, rdt_actor_name(maker), rdt_array(matches, 2), behind));
}

static rdt_error fetch_tail(Mirror *) {
    rdt_ref ref;
    rdt_op meta;
    rdt_tensor tail;
    bool matches;
    RDT_TRY(rdt_parameters(&ref));
    RDT_TRY(rdt_ref_meta(&meta, ref));
    RDT_TRY(rdt_op_get(rdt_map("tensors", rdt_list(&tail, NULL)), meta));
    RDT_TRY(rdt_tensor_slice(&tail, tail, 0, 40, 64, 1));
    RDT_TRY(rdt_get(rdt_list(&tail), ref, .part = rdt_pack(tail)));
    RDT_TRY(rdt_tensor_matches(&matches, tail, 3, 40));
    return rdt_return(rdt_list(rdt_tensor_shape(tail), matches));
}

static rdt_error pair_by_key(Mirror *) {
    rdt_tensor k, v, x, y;
    rdt_ref ref;
    rdt_op op;
    rdt_value described;
    bool matches;
    RDT_TRY(rdt_zeros(&k, "U8", RDT_SHAPE(8)));
    RDT_TRY(rdt_zeros(&v, "U8", RDT_SHAPE(8)));
    RDT_TRY(rdt_zeros(&x, "U8", RDT_SHAPE(8)));
    RDT_TRY(rdt_zeros(&y, "U8", RDT_SHAPE(8)));
    RDT_TRY(rdt_tensor_fill(v, 2, 0));
    RDT_TRY(rdt_put(&ref, rdt_map("step", 1, "k", k, "v", rdt_list(v))));
    RDT_TRY(rdt_get(NULL, ref, .into = rdt_map("k", x, "v", rdt_list(y))));
    RDT_TRY(rdt_tensor_matches(&matches, y, 2, 0));
    RDT_REQUIRE(matches);
    RDT_TRY(rdt_get(NULL, ref, .into = rdt_list(x, y)));

    rdt_value other = rdt_map("k", x, "q", rdt_list(y));
    rdt_error error = rdt_get(&described, ref, .into = other);
    RDT_REQUIRE(rdt_error_is(error, "mismatch"));
    RDT_REQUIRE(strstr(rdt_error_message(error), "[\"v\"][0] pairs with the target at [\"q\"][0]"));
    RDT_TRY(rdt_ref_fetch(&op, ref, .into = other));
    RDT_REQUIRE(rdt_error_is(rdt_wait_all(&op, 1), "mismatch"));
    RDT_TRY(rdt_ref_meta(&op, ref));
    RDT_TRY(rdt_op_get(&described, op));
    RDT_REQUIRE(rdt_error_is(rdt_ref_fetch(&op, ref, .part = described, .into = other), "mismatch"));
    return RDT_OK;
}

static rdt_error want_ref(Mirror *) { return rdt_parameters(&(rdt_ref){}); }

RDT_ACTOR(Mirror, NULL, {"echo", echo}, {"nest", nest}, {"inspect", inspect}, {"fetch_tail", fetch_tail},
          {"pair_by_key", pair_by_key}, {"want_ref", want_ref});

static rdt_error integers(rdt_actor mirror) {
    // Each side of every width of CBOR's integers.
    const uint64_t edges[] = {0, 23, 24, 255, 256, 65535, 65536, UINT32_MAX, UINT32_MAX + 1ull, INT64_MAX};
    for (size_t i = 0; i < sizeof edges / sizeof *edges; i++) {
        uint64_t same, doubled;
        int64_t negative;
        CALL(rdt_list(&same, &negative, &doubled), mirror, "echo",
             rdt_list(edges[i], -1 - (int64_t)edges[i], 2 * edges[i] + 1));
        RDT_REQUIRE(same == edges[i] && negative == -1 - (int64_t)edges[i] && doubled == 2 * edges[i] + 1);
    }
    int8_t least;
    uint16_t most;
    CALL(rdt_list(&least, &most), mirror, "echo", rdt_list(INT8_MIN, UINT16_MAX));
    RDT_REQUIRE(least == INT8_MIN && most == UINT16_MAX);
    return RDT_OK;
}

static rdt_error arrays(rdt_actor mirror) {
    enum { LONG = 70000 };
    double odd[] = {-0.0, 5e-324, INFINITY, 0.1}, odd_back[4], not_a_number;
    int *sent = rdt_scratch(LONG, sizeof(int)), *back = rdt_scratch(LONG, sizeof(int));
    for (int i = 0; i < LONG; i++)
        sent[i] = i * (i % 2 ? 7 : -7);
    rdt_bytes raw;
    CALL(rdt_list(rdt_into_array(odd_back, 4), &not_a_number, rdt_into_array(back, LONG), &raw), mirror, "echo",
         rdt_list(rdt_array(odd, 4), NAN, rdt_array(sent, LONG), RDT_BYTES(sent, LONG)));
    RDT_REQUIRE(memcmp(odd, odd_back, sizeof odd) == 0 && isnan(not_a_number));
    RDT_REQUIRE(memcmp(sent, back, LONG * sizeof(int)) == 0);
    RDT_REQUIRE(raw.size == LONG && memcmp(raw.data, sent, LONG) == 0);
    return RDT_OK;
}

static rdt_value nested(size_t depth) {
    rdt_value value = rdt_pack(7);
    for (size_t level = 0; level < depth; level++)
        value = level % 2 ? rdt_list(value) : rdt_map("inner", value);
    return value;
}

static rdt_error nesting(rdt_actor mirror) {
    rdt_value back;
    CALL(&back, mirror, "echo", nested(100));
    for (size_t level = 0; level < 50; level++)
        RDT_TRY(rdt_unpack(rdt_list(rdt_map("inner", &back)), back));
    RDT_REQUIRE(back.type == RDT_IS_INTEGER && back.integer == 7);
    return RDT_OK;
}

rdt_error payloads(char **) {
    rdt_actor mirrors[2];
    rdt_value back;
    RDT_TRY(rdt_start_workers(NULL, 2));
    RDT_TRY(rdt_spawn_with(&mirrors[0], "Mirror", rdt_list(), .name = "maker"));
    RDT_TRY(rdt_spawn(&mirrors[1], "Mirror"));
    RDT_TRY(rdt_ready(rdt_array(mirrors, 2)));
    RDT_TRY(integers(mirrors[0]));
    RDT_TRY(arrays(mirrors[0]));
    RDT_TRY(nesting(mirrors[0]));
    CALL(NULL, mirrors[0], "pair_by_key");
    CALL(&back, mirrors[0], "echo",
         rdt_map("null", NULL, "bools", rdt_list(true, false), "numbers", rdt_list(-3, 0.1, 1.5f, 1e300), "text",
                 "é \"😀\"\\\n", "bytes", RDT_BYTES("\0\xff", 2), "empty",
                 rdt_list("", rdt_list(), rdt_map(), RDT_BYTES(NULL, 0), RDT_SHAPE(), (rdt_actor){}), "checksum",
                 (rdt_checksum){0xabc}));
    RDT_TRY(rdt_result("plain", back));

    rdt_ref refs[2];
    RDT_TRY(rdt_invoke(&refs[0], mirrors[0], "nest"));
    CALL(&back, mirrors[1], "inspect", "first", refs[0], refs[0]);
    RDT_TRY(rdt_result("nested", back));
    CALL(&back, mirrors[1], "fetch_tail", rdt_unfetched(refs[0]));
    RDT_TRY(rdt_result("part", back));
    RDT_TRY(rdt_put(&refs[0], 1));
    RDT_TRY(rdt_invoke(&refs[1], mirrors[1], "echo", "two"));
    RDT_TRY(rdt_get(&back, rdt_array(refs, 2)));
    return rdt_result("many", back);
}

static rdt_error call(rdt_actor mirror, const char *method, rdt_value arguments) {
    rdt_ref called;
    RDT_TRY(rdt_invoke_with(&called, mirror, method, arguments));
    return rdt_get(NULL, called);
}

/// Reports the first line of an error.
static rdt_error report(const char *key, rdt_error error) {
    const char *message = rdt_error_message(error);
    return rdt_result(key, rdt_format("%s: %.*s", rdt_error_kind(error), (int)strcspn(message, "\n"), message));
}

rdt_error misfits(char **) {
    rdt_actor mirror;
    rdt_ref ref;
    int number = 0;
    RDT_TRY(rdt_spawn(&mirror, "Mirror"));
    RDT_TRY(rdt_put(&ref, 1));
    rdt_value cycle = rdt_new_list(1);
    cycle.items[0] = cycle;

    RDT_TRY(report("type", rdt_unpack(rdt_list(NULL, rdt_map("k", &number)), rdt_list(1, rdt_map("k", "text")))));
    RDT_TRY(report("too large", rdt_unpack(&(int8_t){}, 128)));
    RDT_TRY(report("too small", rdt_unpack(&(int8_t){}, -129)));
    RDT_TRY(report("negative", rdt_unpack(&(uint64_t){}, -1)));
    RDT_TRY(report("fraction", rdt_unpack(&number, 0.5)));
    RDT_TRY(report("key", rdt_unpack(rdt_map("k", &number), rdt_map("other", 1))));
    RDT_TRY(report("no ampersand", rdt_get(number, ref)));
    RDT_TRY(report("pointer", rdt_put(&ref, &number)));
    RDT_TRY(report("cycle", rdt_put(&ref, cycle)));
    RDT_TRY(report("tower", rdt_put(&ref, nested(100000))));
    RDT_TRY(report("not text", rdt_put(&ref, "\xed\xa0\x80")));
    RDT_TRY(report("null name", rdt_lookup(&(rdt_actor){}, NULL)));
    RDT_TRY(report("time", rdt_sleep(-1)));
    RDT_TRY(report("result", rdt_result("handle", ref)));
    RDT_TRY(report("count", call(mirror, "echo", rdt_list(1, 2))));
    RDT_TRY(report("fetched", call(mirror, "want_ref", rdt_list(ref))));
    RDT_TRY(report("method", call(mirror, "ecko", rdt_list())));
    RDT_TRY(report("driver", rdt_parameters(&number)));
    rdt_error old = rdt_fail("old", "the first of many");
    for (int i = 0; i < 64; i++) {
        RDT_REQUIRE(rdt_error_is(old, "old"));
        RDT_REQUIRE(rdt_error_is(rdt_sleep(NAN), "invalid"));
    }
    RDT_REQUIRE(strstr(rdt_error_message(old), "was forgotten"));
    return report("class", rdt_spawn(&mirror, "Miror"));
}
