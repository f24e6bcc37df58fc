/// How rdt_pack tells the types of C apart. Nothing here is for use by name.
#pragma once

#include "types.h"

/// What a pattern's pointer points to. It is the `count` of a value of type RDT__POINTER.
typedef enum {
    RDT__TO_INT8,
    RDT__TO_INT16,
    RDT__TO_INT32,
    RDT__TO_INT64,
    RDT__TO_UINT8,
    RDT__TO_UINT16,
    RDT__TO_UINT32,
    RDT__TO_UINT64,
    RDT__TO_BOOL,
    RDT__TO_FLOAT,
    RDT__TO_DOUBLE,
    RDT__TO_TEXT,
    RDT__TO_BYTES,
    RDT__TO_SHAPE,
    RDT__TO_CHECKSUM,
    RDT__TO_REGION,
    RDT__TO_SIGNAL,
    RDT__TO_GROUP,
    RDT__TO_TENSOR,
    RDT__TO_REF,
    RDT__TO_ACTOR,
    RDT__TO_VALUE,
    RDT__TO_UNKNOWN,
} rdt__target;

rdt_value rdt__from_bool(bool boolean);
rdt_value rdt__from_signed(int64_t integer);
rdt_value rdt__from_unsigned(uint64_t integer);
rdt_value rdt__from_double(double number);
rdt_value rdt__from_text(const char *text);
rdt_value rdt__from_bytes(rdt_bytes bytes);
rdt_value rdt__from_shape(rdt_shape shape);
rdt_value rdt__from_checksum(rdt_checksum checksum);
rdt_value rdt__from_region(rdt_region region);
rdt_value rdt__from_signal(rdt_signal signal);
rdt_value rdt__from_group(rdt_group group);
rdt_value rdt__from_tensor(rdt_tensor tensor);
rdt_value rdt__from_ref(rdt_ref ref);
rdt_value rdt__from_actor(rdt_actor actor);

static inline rdt_value rdt__from_value(rdt_value value) { return value; }

#define RDT__POINTER_TO(name, target)                                                                                  \
    static inline rdt_value rdt__to_##name(void *pointer) {                                                            \
        return (rdt_value){.type = pointer ? RDT__POINTER : RDT_IS_NULL, .count = target, .rdt__pointer = pointer};    \
    }

RDT__POINTER_TO(int8, RDT__TO_INT8)
RDT__POINTER_TO(int16, RDT__TO_INT16)
RDT__POINTER_TO(int32, RDT__TO_INT32)
RDT__POINTER_TO(int64, RDT__TO_INT64)
RDT__POINTER_TO(uint8, RDT__TO_UINT8)
RDT__POINTER_TO(uint16, RDT__TO_UINT16)
RDT__POINTER_TO(uint32, RDT__TO_UINT32)
RDT__POINTER_TO(uint64, RDT__TO_UINT64)
RDT__POINTER_TO(bool, RDT__TO_BOOL)
RDT__POINTER_TO(float, RDT__TO_FLOAT)
RDT__POINTER_TO(double, RDT__TO_DOUBLE)
RDT__POINTER_TO(text, RDT__TO_TEXT)
RDT__POINTER_TO(bytes, RDT__TO_BYTES)
RDT__POINTER_TO(shape, RDT__TO_SHAPE)
RDT__POINTER_TO(checksum, RDT__TO_CHECKSUM)
RDT__POINTER_TO(region, RDT__TO_REGION)
RDT__POINTER_TO(signal, RDT__TO_SIGNAL)
RDT__POINTER_TO(group, RDT__TO_GROUP)
RDT__POINTER_TO(tensor, RDT__TO_TENSOR)
RDT__POINTER_TO(ref, RDT__TO_REF)
RDT__POINTER_TO(actor, RDT__TO_ACTOR)
RDT__POINTER_TO(value, RDT__TO_VALUE)
RDT__POINTER_TO(unknown, RDT__TO_UNKNOWN)

// clang-format off
#define RDT__PACK(item) _Generic(item,                                                                                 \
    bool: rdt__from_bool,                       bool *: rdt__to_bool,                                                  \
    char: rdt__from_signed,                                                                                            \
    signed char: rdt__from_signed,              signed char *: rdt__to_int8,                                           \
    short: rdt__from_signed,                    short *: rdt__to_int16,                                                \
    int: rdt__from_signed,                      int *: rdt__to_int32,                                                  \
    long: rdt__from_signed,                     long *: rdt__to_int32,                                                 \
    long long: rdt__from_signed,                long long *: rdt__to_int64,                                            \
    unsigned char: rdt__from_unsigned,          unsigned char *: rdt__to_uint8,                                        \
    unsigned short: rdt__from_unsigned,         unsigned short *: rdt__to_uint16,                                      \
    unsigned: rdt__from_unsigned,               unsigned *: rdt__to_uint32,                                            \
    unsigned long: rdt__from_unsigned,          unsigned long *: rdt__to_uint32,                                       \
    unsigned long long: rdt__from_unsigned,     unsigned long long *: rdt__to_uint64,                                  \
    float: rdt__from_double,                    float *: rdt__to_float,                                                \
    double: rdt__from_double,                   double *: rdt__to_double,                                              \
    char *: rdt__from_text,                                                                                            \
    const char *: rdt__from_text,               const char **: rdt__to_text,                                           \
    rdt_bytes: rdt__from_bytes,                 rdt_bytes *: rdt__to_bytes,                                            \
    rdt_shape: rdt__from_shape,                 rdt_shape *: rdt__to_shape,                                            \
    rdt_checksum: rdt__from_checksum,           rdt_checksum *: rdt__to_checksum,                                      \
    rdt_region: rdt__from_region,               rdt_region *: rdt__to_region,                                          \
    rdt_signal: rdt__from_signal,               rdt_signal *: rdt__to_signal,                                          \
    rdt_group: rdt__from_group,                 rdt_group *: rdt__to_group,                                            \
    rdt_tensor: rdt__from_tensor,               rdt_tensor *: rdt__to_tensor,                                          \
    rdt_ref: rdt__from_ref,                     rdt_ref *: rdt__to_ref,                                                \
    rdt_actor: rdt__from_actor,                 rdt_actor *: rdt__to_actor,                                            \
    rdt_value: rdt__from_value,                 rdt_value *: rdt__to_value,                                            \
    typeof(nullptr): rdt__to_unknown,           void *: rdt__to_unknown)(item)
// clang-format on

/// A list that lasts only as long as the enclosing block. A last item marks the end.
#define RDT__LIST(...) rdt__until_end((rdt_value[]){__VA_OPT__(RDT__EACH_1(__VA_ARGS__)){.type = RDT__END}})

static inline rdt_value rdt__until_end(rdt_value *items) {
    size_t count = 0;
    while (items[count].type != RDT__END)
        count++;
    return (rdt_value){.type = RDT_IS_LIST, .count = count, .items = items};
}

#define RDT__EACH_1(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_2(__VA_ARGS__))
#define RDT__EACH_2(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_3(__VA_ARGS__))
#define RDT__EACH_3(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_4(__VA_ARGS__))
#define RDT__EACH_4(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_5(__VA_ARGS__))
#define RDT__EACH_5(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_6(__VA_ARGS__))
#define RDT__EACH_6(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_7(__VA_ARGS__))
#define RDT__EACH_7(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_8(__VA_ARGS__))
#define RDT__EACH_8(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_9(__VA_ARGS__))
#define RDT__EACH_9(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_10(__VA_ARGS__))
#define RDT__EACH_10(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_11(__VA_ARGS__))
#define RDT__EACH_11(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_12(__VA_ARGS__))
#define RDT__EACH_12(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_13(__VA_ARGS__))
#define RDT__EACH_13(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_14(__VA_ARGS__))
#define RDT__EACH_14(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_15(__VA_ARGS__))
#define RDT__EACH_15(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_16(__VA_ARGS__))
#define RDT__EACH_16(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_17(__VA_ARGS__))
#define RDT__EACH_17(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_18(__VA_ARGS__))
#define RDT__EACH_18(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_19(__VA_ARGS__))
#define RDT__EACH_19(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_20(__VA_ARGS__))
#define RDT__EACH_20(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_21(__VA_ARGS__))
#define RDT__EACH_21(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_22(__VA_ARGS__))
#define RDT__EACH_22(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_23(__VA_ARGS__))
#define RDT__EACH_23(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_24(__VA_ARGS__))
#define RDT__EACH_24(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_25(__VA_ARGS__))
#define RDT__EACH_25(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_26(__VA_ARGS__))
#define RDT__EACH_26(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_27(__VA_ARGS__))
#define RDT__EACH_27(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_28(__VA_ARGS__))
#define RDT__EACH_28(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_29(__VA_ARGS__))
#define RDT__EACH_29(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_30(__VA_ARGS__))
#define RDT__EACH_30(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_31(__VA_ARGS__))
#define RDT__EACH_31(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_32(__VA_ARGS__))
#define RDT__EACH_32(first, ...) rdt_pack(first), __VA_OPT__(RDT__EACH_33(__VA_ARGS__))
#define RDT__EACH_33(...)                                                                                              \
    ({                                                                                                                 \
        static_assert(false, "more than 32 items; use rdt_array, rdt_new_list or rdt_new_map");                        \
        (rdt_value){};                                                                                                 \
    }),
