/// From payloads to values. All actors of a run are one component, so only what encode.c writes has to be read.
#include <stdlib.h>

#include "payload.h"

typedef struct {
    wit_option_handle packed;
    contents_list fetched;
    wit_list_u8 payload;
    size_t position;
    /// Most payloads mention few kinds of handle, so the host is asked for each list at its first mention.
    wit_list_handle sides[FETCHED];
    /// A payload mentions each handle once, in order. Those that have been mentioned are no longer the reader's.
    size_t taken[FETCHED];
} reader;

static const struct {
    int (*load)(wit_list_handle *, wit_handle);
    void (*drop)(wit_handle);
} sides[FETCHED] = {
    [TENSORS] = {wit_value_tensors, wit_tensor_drop},
    [REFS] = {wit_value_refs, wit_ref_drop},
    [ACTORS] = {wit_value_actors, wit_actor_drop},
};

static void free_reader(reader *in) {
    for (side list = 0; list < FETCHED; list++) {
        for (size_t i = in->taken[list]; i < in->sides[list].count; i++)
            sides[list].drop(in->sides[list].items[i]);
        free(in->sides[list].items);
    }
}

static rdt_error unreadable(const reader *in) {
    return rdt_fail("invalid", "a payload cannot be read at byte %zu", in->position);
}

typedef struct {
    cbor_major major;
    unsigned minor;
    uint64_t argument;
} head;

static rdt_error read_head(head *item, reader *in) {
    if (in->position == in->payload.count)
        return unreadable(in);
    uint8_t first = in->payload.items[in->position++];
    *item = (head){.major = first >> 5, .minor = first & 31};
    size_t size = item->minor < ONE_BYTE ? 0 : (size_t)1 << (item->minor - ONE_BYTE);
    if (item->minor > EIGHT_BYTES || size > in->payload.count - in->position)
        return unreadable(in);
    item->argument = size ? 0 : item->minor;
    while (size--)
        item->argument = item->argument << 8 | in->payload.items[in->position++];
    return RDT_OK;
}

static rdt_error read_handle(rdt_value *value, reader *in, uint64_t tag) {
    head index;
    TRY(read_head(&index, in));
    if (tag - FIRST_TAG >= SIDES || index.major != UNSIGNED)
        return unreadable(in);
    side list = (side)(tag - FIRST_TAG);
    if (list == FETCHED) {
        if (index.argument >= in->fetched.count)
            return unreadable(in);
        return rdt__decode(value, in->fetched.items[index.argument], (contents_list){});
    }
    if (!in->sides[list].items && in->packed.present)
        TRY(sides[list].load(&in->sides[list], in->packed.value));
    if (index.argument != in->taken[list] || index.argument >= in->sides[list].count)
        return unreadable(in);
    wit_handle handle = in->sides[list].items[in->taken[list]++];
    *value = list == TENSORS ? rdt_pack(OWN(rdt_tensor, handle))
             : list == REFS  ? rdt_pack(OWN(rdt_ref, handle))
                             : rdt_pack(OWN(rdt_actor, handle));
    return RDT_OK;
}

static rdt_error read_group(rdt_value *value, reader *in) {
    head pair, id, size;
    TRY(read_head(&pair, in));
    TRY(read_head(&id, in));
    TRY(read_head(&size, in));
    bool is_pair = pair.major == ARRAY && pair.argument == 2;
    if (!is_pair || id.major != UNSIGNED || size.major != UNSIGNED || size.argument > UINT32_MAX)
        return unreadable(in);
    *value = rdt_pack((rdt_group){id.argument, (uint32_t)size.argument});
    return RDT_OK;
}

static rdt_error read_simple(rdt_value *value, const reader *in, head item) {
    if (item.minor == EIGHT_BYTES)
        *value = (rdt_value){.type = RDT_IS_NUMBER, .large = item.argument};
    else if (item.minor == SIMPLE_FALSE || item.minor == SIMPLE_TRUE)
        *value = rdt_pack((bool)(item.minor == SIMPLE_TRUE));
    else if (item.minor == SIMPLE_NULL)
        *value = (rdt_value){};
    else
        return unreadable(in);
    return RDT_OK;
}

static rdt_error read_value(rdt_value *value, reader *in, size_t depth) {
    head item;
    TRY(read_head(&item, in));
    bool is_counted = item.major >= BYTE_STRING && item.major <= MAP;
    if (depth > DEEPEST || (is_counted && item.argument > in->payload.count - in->position))
        return unreadable(in);
    size_t count = (size_t)item.argument;
    switch (item.major) {
    case UNSIGNED:
        *value = rdt_pack(item.argument);
        return RDT_OK;
    case NEGATIVE:
        *value = rdt_pack((int64_t)~item.argument);
        return item.argument > INT64_MAX ? unreadable(in) : RDT_OK;
    case BYTE_STRING:
    case TEXT_STRING:
        *value = rdt__copy_bytes(item.major == TEXT_STRING ? RDT_IS_TEXT : RDT_IS_BYTES,
                                 in->payload.items + in->position, count);
        in->position += count;
        return RDT_OK;
    case ARRAY:
    case MAP:
        *value = item.major == ARRAY ? rdt_new_list(count) : rdt_new_map(count);
        for (size_t i = 0; i < child_count(*value); i++)
            TRY(read_value(&value->items[i], in, depth + 1));
        return RDT_OK;
    case TAG:
        return item.argument == GROUP_TAG ? read_group(value, in) : read_handle(value, in, item.argument);
    default:
        return read_simple(value, in, item);
    }
}

void rdt__drop_contents(contents *packed) {
    free(packed->f0.items);
    drop_value(&packed->f1);
    *packed = (contents){};
}

rdt_error rdt__decode(rdt_value *value, contents packed, contents_list fetched) {
    [[gnu::cleanup(free_reader)]] reader in = {.packed = packed.f1, .fetched = fetched, .payload = packed.f0};
    return read_value(value, &in, 0);
}
