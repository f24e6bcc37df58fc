#include "values.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

rdt_value rdt__from_bool(bool boolean) { return (rdt_value){.type = RDT_IS_BOOLEAN, .boolean = boolean}; }

rdt_value rdt__from_signed(int64_t integer) { return (rdt_value){.type = RDT_IS_INTEGER, .integer = integer}; }

rdt_value rdt__from_unsigned(uint64_t integer) {
    return (rdt_value){.type = integer > INT64_MAX ? RDT_IS_LARGE : RDT_IS_INTEGER, .large = integer};
}

rdt_value rdt__from_double(double number) { return (rdt_value){.type = RDT_IS_NUMBER, .number = number}; }

rdt_value rdt__from_text(const char *text) {
    return text ? (rdt_value){.type = RDT_IS_TEXT, .count = strlen(text), .text = text} : (rdt_value){};
}

rdt_value rdt__from_bytes(rdt_bytes bytes) {
    return (rdt_value){.type = RDT_IS_BYTES, .count = bytes.size, .bytes = bytes.data};
}

rdt_value rdt__from_shape(rdt_shape shape) { return rdt_array(shape.lengths, shape.axes); }

rdt_value rdt__from_checksum(rdt_checksum checksum) {
    char digits[17];
    snprintf(digits, sizeof digits, "%016" PRIx64, checksum.bits);
    return rdt__copy_bytes(RDT_IS_TEXT, digits, 16);
}

rdt_value rdt__from_region(rdt_region region) { return rdt_list(region.owner, region.key, region.size); }

rdt_value rdt__from_signal(rdt_signal signal) { return rdt_list(signal.owner, signal.key); }

rdt_value rdt__from_group(rdt_group group) {
    return (rdt_value){.type = RDT_IS_GROUP, .count = group.size, .large = group.id};
}

rdt_value rdt__from_tensor(rdt_tensor tensor) {
    return (rdt_value){.type = tensor.id ? RDT_IS_TENSOR : RDT_IS_NULL, .tensor = tensor};
}

rdt_value rdt__from_ref(rdt_ref ref) { return (rdt_value){.type = ref.id ? RDT_IS_REF : RDT_IS_NULL, .ref = ref}; }

rdt_value rdt__from_actor(rdt_actor actor) {
    return (rdt_value){.type = actor.id ? RDT_IS_ACTOR : RDT_IS_NULL, .actor = actor};
}

static rdt_value new_container(rdt_type type, size_t count, size_t size) {
    void *items = rdt__resize(NULL, count, size);
    memset(items, 0, count * size);
    return (rdt_value){.type = type, .count = count, .items = items, .rdt__memory = rdt__own_memory(items)};
}

rdt_value rdt_new_list(size_t count) { return new_container(RDT_IS_LIST, count, sizeof(rdt_value)); }

rdt_value rdt_new_map(size_t count) { return new_container(RDT_IS_MAP, count, sizeof(rdt_entry)); }

rdt_value rdt__copy(rdt_value list, rdt_type type) {
    if (type == RDT_IS_MAP && list.count % 2)
        rdt__stop("the last key of an rdt_map has no value");
    rdt_value copy = type == RDT_IS_MAP ? rdt_new_map(list.count / 2) : rdt_new_list(list.count);
    memcpy(copy.items, list.items, list.count * sizeof(rdt_value));
    return copy;
}

rdt_value rdt__copy_bytes(rdt_type type, const void *data, size_t size) {
    char *copy = rdt__resize(NULL, size, 1);
    if (size)
        memcpy(copy, data, size);
    copy[size] = 0;
    return (rdt_value){.type = type, .count = size, .text = copy, .rdt__memory = rdt__own_memory(copy)};
}

rdt_value rdt__text_value(wit_string text) {
    rdt_value value = rdt__copy_bytes(RDT_IS_TEXT, text.items, text.count);
    free(text.items);
    return value;
}

rdt_value rdt__text_list(wit_list_string texts) {
    rdt_value list = rdt_new_list(texts.count);
    for (size_t i = 0; i < texts.count; i++)
        list.items[i] = rdt__text_value(texts.items[i]);
    free(texts.items);
    return list;
}

/// The id of the handle that a value is, or 0.
static uint64_t handle_id(rdt_value value) {
    switch (value.type) {
    case RDT_IS_TENSOR:
        return value.tensor.id;
    case RDT_IS_REF:
    case RDT__UNFETCHED:
        return value.ref.id;
    case RDT_IS_ACTOR:
        return value.actor.id;
    default:
        return 0;
    }
}

void rdt__keep_value(rdt_value *value) {
    if (!value->rdt__memory && (value->type == RDT_IS_TEXT || value->type == RDT_IS_BYTES))
        *value = rdt__copy_bytes(value->type, value->bytes, value->count);
    if (!value->rdt__memory && (value->type == RDT_IS_LIST || value->type == RDT_IS_MAP))
        *value = rdt__copy((rdt_value){.count = child_count(*value), .items = value->items}, value->type);
    rdt__keep(value->rdt__memory);
    rdt__keep(handle_id(*value));
    for (size_t i = 0; i < child_count(*value); i++)
        rdt__keep_value(&value->items[i]);
}

void rdt__drop_value(const rdt_value *value) {
    if (value->rdt__memory && !rdt__is_live(value->rdt__memory))
        return;
    for (size_t i = 0; i < child_count(*value); i++)
        rdt__drop_value(&value->items[i]);
    rdt__release(handle_id(*value));
    rdt__release(value->rdt__memory);
}

const char *rdt__type_name(rdt_type type) {
    static const char *const names[] = {
        [RDT_IS_NULL] = "null",        [RDT_IS_BOOLEAN] = "a bool",  [RDT_IS_INTEGER] = "an integer",
        [RDT_IS_LARGE] = "an integer", [RDT_IS_NUMBER] = "a double", [RDT_IS_TEXT] = "a string",
        [RDT_IS_BYTES] = "bytes",      [RDT_IS_LIST] = "a list",     [RDT_IS_MAP] = "a map",
        [RDT_IS_TENSOR] = "a tensor",  [RDT_IS_REF] = "a ref",       [RDT_IS_ACTOR] = "an actor",
        [RDT_IS_GROUP] = "a group",    [RDT__POINTER] = "a pointer", [RDT__UNFETCHED] = "a ref",
    };
    return type < RDT__END ? names[type] : "something that was never set";
}

rdt_error rdt__check_sendable(rdt_value value, size_t depth) {
    require_live(value);
    if (depth > DEEPEST)
        return rdt_fail("invalid", "a value is nested more than %d deep", DEEPEST);
    if (value.type == RDT__POINTER)
        return rdt_fail("invalid", "a pointer is not a value; for an array, use rdt_array or RDT_BYTES");
    if (value.type >= RDT__END)
        return rdt_fail("invalid", "an rdt_value was used before it was set");
    if (value.type == RDT_IS_TEXT && rdt__utf8_prefix(value.text, value.count) < value.count)
        return rdt_fail("invalid", "a string is not UTF-8; for other bytes, use RDT_BYTES");
    return RDT_OK;
}

static rdt_error gather(buffer *handles, rdt_value value, rdt_type type, bool others_allowed, size_t depth) {
    TRY(rdt__check_sendable(value, depth));
    if (value.type == type) {
        wit_handle handle = type == RDT_IS_TENSOR ? HOST(value.tensor)
                            : type == RDT_IS_REF  ? HOST(value.ref)
                                                  : HOST(value.actor);
        rdt__append(handles, &handle, sizeof handle);
    } else if (!others_allowed && value.type != RDT_IS_LIST) {
        return rdt_fail("invalid", "expected %s, found %s", rdt__type_name(type), rdt__type_name(value.type));
    }
    for (size_t i = 0; i < child_count(value); i++)
        TRY(gather(handles, value.items[i], type, others_allowed, depth + 1));
    return RDT_OK;
}

rdt_error rdt__gather(buffer *handles, rdt_value value, rdt_type type, bool others_allowed) {
    return gather(handles, value, type, others_allowed, 0);
}
