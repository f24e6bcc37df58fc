#include "keys.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool has_keys(rdt_value value) {
    for (size_t i = 0; value.type == RDT_IS_LIST && i < value.count; i++)
        if (has_keys(value.items[i]))
            return true;
    return value.type == RDT_IS_MAP;
}

static void print_key(buffer *place, rdt_value key) {
    switch (key.type) {
    case RDT_IS_TEXT:
        rdt__print(place, "\"%.*s\"", (int)key.count, key.text);
        break;
    case RDT_IS_INTEGER:
    case RDT_IS_LARGE:
        rdt__print(place, key.type == RDT_IS_LARGE ? "%" PRIu64 : "%" PRId64, key.large);
        break;
    case RDT_IS_NUMBER:
        rdt__print(place, "%.17g", key.number);
        break;
    case RDT_IS_BOOLEAN:
        rdt__print(place, key.boolean ? "true" : "false");
        break;
    default:
        rdt__print(place, "%s", rdt__type_name(key.type));
        for (size_t i = 0; key.type == RDT_IS_BYTES && i < key.count; i++)
            rdt__print(place, " %02x", ((const uint8_t *)key.bytes)[i]);
        for (size_t i = 0; i < child_count(key); i++) {
            rdt__print(place, i ? ", " : " of ");
            print_key(place, key.items[i]);
        }
    }
}

static void list_places(buffer *places, buffer *place, rdt_value value) {
    size_t outer = place->size;
    if (value.type == RDT_IS_TENSOR) {
        rdt__append(places, place->data, outer);
        rdt__append(places, "", 1);
    }
    for (size_t i = 0; i < child_count(value); i++) {
        if (value.items[i].type != RDT_IS_TENSOR && !child_count(value.items[i]))
            continue;
        rdt__append(place, "[", 1);
        print_key(place, value.type == RDT_IS_MAP ? value.entries[i / 2].key : rdt_pack(i));
        rdt__append(place, "]", 1);
        list_places(places, place, value.items[i]);
        place->size = outer;
    }
}

char *rdt__keys(rdt_value value) {
    if (!has_keys(value))
        return NULL;
    buffer places = {};
    BUFFER(place);
    list_places(&places, &place, value);
    rdt__append(&places, "", 1);
    return places.data;
}

rdt_error rdt__require_keys(rdt_value sources, const char *target_keys) {
    char *source_keys = target_keys ? rdt__keys(sources) : NULL;
    if (!source_keys)
        return RDT_OK;
    const char *source = source_keys, *target = target_keys;
    while (*source && strcmp(source, target) == 0) {
        source += strlen(source) + 1;
        target += strlen(target) + 1;
    }
    // Counts that differ are the host's to refuse.
    rdt_error error = RDT_OK;
    if (*source && *target)
        error = rdt_fail("mismatch",
                         "the tensor at %s pairs with the target at %s; give `.into` the same keys in the same order",
                         source, target);
    free(source_keys);
    return error;
}

rdt_error rdt__require_keys_of(rdt_value sources, rdt_value targets) {
    char *target_keys = rdt__keys(targets);
    rdt_error error = rdt__require_keys(sources, target_keys);
    free(target_keys);
    return error;
}
