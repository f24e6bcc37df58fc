/// From values to payloads.
#include <string.h>

#include "payload.h"

typedef struct {
    buffer payload, sides[SIDES];
    bool is_arguments;
} writer;

static void free_writer(writer *out) {
    rdt__free_buffer(&out->payload);
    for (side list = 0; list < SIDES; list++)
        rdt__free_buffer(&out->sides[list]);
}

static void write_wide(writer *out, cbor_major major, uint64_t argument, unsigned size_log2) {
    uint8_t head[9] = {(uint8_t)(major << 5 | (ONE_BYTE + size_log2))};
    size_t size = (size_t)1 << size_log2;
    for (size_t i = size; i > 0; i--, argument >>= 8)
        head[i] = (uint8_t)argument;
    rdt__append(&out->payload, head, 1 + size);
}

static void write_head(writer *out, cbor_major major, uint64_t argument) {
    if (argument < ONE_BYTE)
        rdt__append(&out->payload, &(uint8_t){(uint8_t)(major << 5 | argument)}, 1);
    else
        write_wide(out, major, argument, (argument > UINT8_MAX) + (argument > UINT16_MAX) + (argument > UINT32_MAX));
}

static void write_handle(writer *out, side list, wit_handle handle) {
    write_head(out, TAG, FIRST_TAG + list);
    write_head(out, UNSIGNED, handle_list(out->sides[list]).count);
    rdt__append(&out->sides[list], &handle, sizeof handle);
}

static rdt_error write_value(writer *out, rdt_value value, size_t depth) {
    TRY(rdt__check_sendable(value, depth));
    switch (value.type) {
    case RDT_IS_BOOLEAN:
        write_head(out, SIMPLE, value.boolean ? SIMPLE_TRUE : SIMPLE_FALSE);
        break;
    case RDT_IS_INTEGER:
        write_head(out, value.integer < 0 ? NEGATIVE : UNSIGNED, value.integer < 0 ? ~value.large : value.large);
        break;
    case RDT_IS_LARGE:
        write_head(out, UNSIGNED, value.large);
        break;
    case RDT_IS_NUMBER:
        write_wide(out, SIMPLE, value.large, EIGHT_BYTES - ONE_BYTE);
        break;
    case RDT_IS_TEXT:
    case RDT_IS_BYTES:
        write_head(out, value.type == RDT_IS_TEXT ? TEXT_STRING : BYTE_STRING, value.count);
        rdt__append(&out->payload, value.bytes, value.count);
        break;
    case RDT_IS_LIST:
    case RDT_IS_MAP:
        write_head(out, value.type == RDT_IS_LIST ? ARRAY : MAP, value.count);
        for (size_t i = 0; i < child_count(value); i++)
            TRY(write_value(out, value.items[i], depth + 1));
        break;
    case RDT_IS_TENSOR:
        write_handle(out, TENSORS, HOST(value.tensor));
        break;
    case RDT_IS_REF:
        write_handle(out, out->is_arguments && depth == 1 ? FETCHED : REFS, HOST(value.ref));
        break;
    case RDT__UNFETCHED:
        write_handle(out, REFS, HOST(value.ref));
        break;
    case RDT_IS_ACTOR:
        write_handle(out, ACTORS, HOST(value.actor));
        break;
    case RDT_IS_GROUP:
        write_head(out, TAG, GROUP_TAG);
        write_head(out, ARRAY, 2);
        write_head(out, UNSIGNED, value.large);
        write_head(out, UNSIGNED, value.count);
        break;
    default:
        write_head(out, SIMPLE, SIMPLE_NULL);
    }
    return RDT_OK;
}

static buffer take(buffer *bytes) {
    buffer taken = *bytes;
    *bytes = (buffer){};
    return taken;
}

static rdt_error write_whole(writer *out, rdt_value value, buffer *fetch) {
    if (fetch && value.type != RDT_IS_LIST)
        return rdt_fail("invalid", "a call's arguments must be a list, and are %s", rdt__type_name(value.type));
    out->is_arguments = fetch;
    TRY(write_value(out, value, 0));
    if (fetch)
        *fetch = take(&out->sides[FETCHED]);
    return RDT_OK;
}

static rdt_error pack(wit_option_handle *packed, const writer *out) {
    TRY(wit_value_pack(&packed->value, byte_list(RDT_BYTES(out->payload.data, out->payload.size)),
                       handle_list(out->sides[TENSORS]), handle_list(out->sides[REFS]),
                       handle_list(out->sides[ACTORS])));
    packed->present = true;
    return RDT_OK;
}

rdt_error rdt__encode(wit_option_handle *packed, rdt_value value, buffer *fetch) {
    [[gnu::cleanup(free_writer)]] writer out = {};
    TRY(write_whole(&out, value, fetch));
    return pack(packed, &out);
}

rdt_error rdt__encode_arguments(wit_option_handle *packed, buffer *payload, rdt_value arguments, buffer *fetch) {
    [[gnu::cleanup(free_writer)]] writer out = {};
    TRY(write_whole(&out, arguments, fetch));
    if (out.sides[TENSORS].size || out.sides[REFS].size || out.sides[ACTORS].size)
        return pack(packed, &out);
    *payload = take(&out.payload);
    return RDT_OK;
}
