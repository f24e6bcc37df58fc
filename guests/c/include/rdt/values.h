/// Values: what travels as arguments, in objects and as results.
///
/// Wherever a *value* is asked for, pass a bool, an integer, a double, a string, NULL, a tensor, ref or actor, an
/// rdt_bytes, rdt_shape, rdt_checksum, rdt_region, rdt_signal or rdt_group, or an rdt_value such as rdt_list makes. The
/// compiler sees the type.
///
/// Wherever a *pattern* is asked for, pass a pointer to any of those, NULL to skip an item, or a list or map of
/// patterns. A value of another type, or a number that does not fit, is an "invalid" error.
///
///     rdt_value sent = rdt_list(7, rdt_map("weights", tensor, "rate", 0.5));
///     RDT_TRY(rdt_unpack(rdt_list(&step, rdt_map("rate", &rate)), sent));
#pragma once

#include "errors.h"
#include "handles.h"
#include "types.h"

#include "conversions.h"

/// Any value or pattern as an rdt_value. An empty handle and a null string are null. A string is not copied.
#define rdt_pack(...) RDT__PACK((__VA_ARGS__))

/// Stores a value's parts through a pattern. A list needs a pattern for each item; a map may have further keys.
#define rdt_unpack(pattern, value) RDT__AT(rdt__unpack(rdt_pack(pattern), rdt_pack(value)))

/// A list of up to 32 values or patterns.
#define rdt_list(...) rdt__copy(RDT__LIST(__VA_ARGS__), RDT_IS_LIST)

/// A map of up to 16 keys, each followed by its value or pattern.
#define rdt_map(...) rdt__copy(RDT__LIST(__VA_ARGS__), RDT_IS_MAP)

/// A list of the first `count` elements of a C array of values, of any one type.
#define rdt_array(array, count) RDT__EACH_ELEMENT(array, count, )

/// A pattern that stores a list of exactly `count` items in a C array.
#define rdt_into_array(array, count) RDT__EACH_ELEMENT(array, count, &)

/// A list of `count` nulls, for you to set its `items`.
rdt_value rdt_new_list(size_t count);

/// A map of `count` entries, for you to set its `entries`.
rdt_value rdt_new_map(size_t count);

/// `size` bytes from `data`, which are not copied.
#define RDT_BYTES(data, size) ((rdt_bytes){(data), (size)})

/// A shape with these lengths, which lasts as long as the enclosing block. RDT_SHAPE() is that of a scalar.
#define RDT_SHAPE(...)                                                                                                 \
    ((rdt_shape){(const uint64_t[]){__VA_ARGS__ __VA_OPT__(, ) 0},                                                     \
                 sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t)})

#define RDT__EACH_ELEMENT(array, length, take)                                                                         \
    ({                                                                                                                 \
        auto rdt__elements = (array);                                                                                  \
        rdt_value rdt__list = rdt_new_list(length);                                                                    \
        for (size_t rdt__index = 0; rdt__index < rdt__list.count; rdt__index++)                                        \
            rdt__list.items[rdt__index] = rdt_pack(take rdt__elements[rdt__index]);                                    \
        rdt__list;                                                                                                     \
    })

rdt_error rdt__unpack(rdt_value pattern, rdt_value value);
rdt_value rdt__copy(rdt_value list, rdt_type type);
void rdt__keep_value(rdt_value *value);
void rdt__drop_value(const rdt_value *value);
