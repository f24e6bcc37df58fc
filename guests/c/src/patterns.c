/// Storing the parts of a value through a pattern.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "values.h"

/// The way from the whole value to one part, for messages.
typedef struct path {
    const struct path *outer;
    /// What a list's items are called, or NULL in a map.
    const char *noun;
    size_t index;
    rdt_value key;
} path;

static rdt_error match(rdt_value pattern, rdt_value value, const path *at);

static void print_key(buffer *text, rdt_value key) {
    if (key.type == RDT_IS_TEXT)
        rdt__print(text, "key \"%.*s\"", (int)key.count, key.text);
    else if (key.type == RDT_IS_INTEGER)
        rdt__print(text, "key %" PRId64, key.integer);
    else
        rdt__print(text, "key that is %s", rdt__type_name(key.type));
}

static void print_path(buffer *text, const path *at) {
    if (!at)
        return;
    print_path(text, at->outer);
    if (at->noun)
        rdt__print(text, "%s %zu", at->noun, at->index + 1);
    else
        print_key(text, at->key);
    rdt__print(text, ": ");
}

[[gnu::format(printf, 2, 3)]] static rdt_error misfit(const path *at, const char *format, ...) {
    BUFFER(text);
    print_path(&text, at);
    va_list arguments;
    va_start(arguments, format);
    rdt__vprint(&text, format, arguments);
    va_end(arguments);
    return rdt_fail("invalid", "%s", text.data);
}

static rdt_error expect(rdt_type type, rdt_value value, const path *at) {
    if (value.type == type)
        return RDT_OK;
    bool fetched = type == RDT_IS_REF && at && !at->outer && at->noun && strcmp(at->noun, "argument") == 0;
    return misfit(at, "expected %s, found %s%s", rdt__type_name(type), rdt__type_name(value.type),
                  fetched ? "; for a ref to arrive as one, the caller passes rdt_unfetched(ref)" : "");
}

static rdt_error store_integer(void *pointer, rdt__target target, rdt_value value, const path *at) {
    bool is_signed = target <= RDT__TO_INT64;
    unsigned bits = 8u << (target - (is_signed ? RDT__TO_INT8 : RDT__TO_UINT8));
    uint64_t most = UINT64_MAX >> (64 - bits + is_signed);
    if (value.type != RDT_IS_LARGE)
        TRY(expect(RDT_IS_INTEGER, value, at));
    bool negative = value.type == RDT_IS_INTEGER && value.integer < 0;
    if (negative ? !is_signed || ~value.large > most : value.large > most)
        return misfit(at, "%s%" PRIu64 " does not fit in %sint%u_t", negative ? "-" : "",
                      negative ? -value.large : value.large, is_signed ? "" : "u", bits);
    // WebAssembly is little-endian.
    memcpy(pointer, &value.large, bits / 8);
    return RDT_OK;
}

static rdt_error store_number(void *pointer, rdt__target target, rdt_value value, const path *at) {
    if (value.type == RDT_IS_INTEGER || value.type == RDT_IS_LARGE)
        value = rdt_pack(value.type == RDT_IS_LARGE ? (double)value.large : (double)value.integer);
    TRY(expect(RDT_IS_NUMBER, value, at));
    if (target == RDT__TO_FLOAT)
        *(float *)pointer = (float)value.number;
    else
        *(double *)pointer = value.number;
    return RDT_OK;
}

static rdt_error store_bool(bool *boolean, rdt_value value, const path *at) {
    // C's comparisons give an int.
    if (value.type == RDT_IS_INTEGER && (value.integer == 0 || value.integer == 1))
        value = rdt_pack((bool)value.integer);
    TRY(expect(RDT_IS_BOOLEAN, value, at));
    *boolean = value.boolean;
    return RDT_OK;
}

static rdt_error store_shape(rdt_shape *shape, rdt_value value, const path *at) {
    TRY(expect(RDT_IS_LIST, value, at));
    uint64_t *lengths = rdt_scratch(value.count, sizeof *lengths);
    TRY(match(rdt_into_array(lengths, value.count), value, at));
    *shape = (rdt_shape){lengths, value.count};
    return RDT_OK;
}

static rdt_error store_checksum(rdt_checksum *checksum, rdt_value value, const path *at) {
    if (value.type != RDT_IS_TEXT || value.count != 16 || strspn(value.text, "0123456789abcdef") != 16)
        return misfit(at, "expected a checksum, found %s", rdt__type_name(value.type));
    checksum->bits = strtoull(value.text, NULL, 16);
    return RDT_OK;
}

#define STORE(required, ...)                                                                                           \
    TRY(expect(required, value, at));                                                                                  \
    *(typeof(__VA_ARGS__) *)pointer = __VA_ARGS__;                                                                     \
    return RDT_OK

static rdt_error store(void *pointer, rdt__target target, rdt_value value, const path *at) {
    rdt_region *region = pointer;
    rdt_signal *signal = pointer;
    switch (target) {
    case RDT__TO_BOOL:
        return store_bool(pointer, value, at);
    case RDT__TO_FLOAT:
    case RDT__TO_DOUBLE:
        return store_number(pointer, target, value, at);
    case RDT__TO_TEXT:
        STORE(RDT_IS_TEXT, value.text);
    case RDT__TO_BYTES:
        STORE(RDT_IS_BYTES, RDT_BYTES(value.bytes, value.count));
    case RDT__TO_SHAPE:
        return store_shape(pointer, value, at);
    case RDT__TO_CHECKSUM:
        return store_checksum(pointer, value, at);
    case RDT__TO_REGION:
        return match(RDT__LIST(&region->owner, &region->key, &region->size), value, at);
    case RDT__TO_SIGNAL:
        return match(RDT__LIST(&signal->owner, &signal->key), value, at);
    case RDT__TO_GROUP:
        STORE(RDT_IS_GROUP, (rdt_group){value.large, value.count});
    case RDT__TO_TENSOR:
        STORE(RDT_IS_TENSOR, value.tensor);
    case RDT__TO_REF:
        STORE(RDT_IS_REF, value.ref);
    case RDT__TO_ACTOR:
        STORE(RDT_IS_ACTOR, value.actor);
    case RDT__TO_VALUE:
        STORE(value.type, value);
    case RDT__TO_UNKNOWN:
        return misfit(at, "a pattern has a void pointer, whose type is unknown");
    default:
        return store_integer(pointer, target, value, at);
    }
}

static bool same_key(rdt_value wanted, rdt_value key) {
    require_live(key);
    if (wanted.type != key.type)
        return false;
    if (key.type == RDT_IS_TEXT || key.type == RDT_IS_BYTES)
        return wanted.count == key.count && memcmp(wanted.bytes, key.bytes, key.count) == 0;
    return (key.type == RDT_IS_INTEGER || key.type == RDT_IS_LARGE) && wanted.large == key.large;
}

static rdt_error match_entry(rdt_entry pattern, rdt_value map, const path *at) {
    for (size_t i = 0; i < map.count; i++)
        if (same_key(pattern.key, map.entries[i].key))
            return match(pattern.value, map.entries[i].value, &(path){.outer = at, .key = pattern.key});
    BUFFER(key);
    print_key(&key, pattern.key);
    return misfit(at, "the map has no %s", key.data);
}

static rdt_error match_items(rdt_value patterns, rdt_value list, const char *noun, const path *at) {
    TRY(expect(RDT_IS_LIST, list, at));
    if (list.count != patterns.count)
        return misfit(at, "expected %zu %s%s, found %zu", patterns.count, noun, patterns.count == 1 ? "" : "s",
                      list.count);
    for (size_t i = 0; i < list.count; i++)
        TRY(match(patterns.items[i], list.items[i], &(path){.outer = at, .noun = noun, .index = i}));
    return RDT_OK;
}

static rdt_error match(rdt_value pattern, rdt_value value, const path *at) {
    require_live(pattern);
    require_live(value);
    switch (pattern.type) {
    case RDT_IS_NULL:
        return RDT_OK;
    case RDT__POINTER:
        return store(pattern.rdt__pointer, (rdt__target)pattern.count, value, at);
    case RDT_IS_LIST:
        return match_items(pattern, value, "item", at);
    case RDT_IS_MAP:
        TRY(expect(RDT_IS_MAP, value, at));
        for (size_t i = 0; i < pattern.count; i++)
            TRY(match_entry(pattern.entries[i], value, at));
        return RDT_OK;
    default:
        return misfit(at, "a pattern has %s where a pointer belongs; is a & missing?", rdt__type_name(pattern.type));
    }
}

rdt_error rdt__unpack(rdt_value pattern, rdt_value value) { return match(pattern, value, NULL); }

rdt_error rdt__unpack_items(rdt_value patterns, rdt_value list, const char *noun) {
    return match_items(patterns, list, noun, NULL);
}
