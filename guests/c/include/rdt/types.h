/// The types that values are made of.
#pragma once

#include "handles.h"

/// Bytes that need not be text.
typedef struct {
    const void *data;
    size_t size;
} rdt_bytes;

/// The length of each axis. It travels as a list.
typedef struct {
    const uint64_t *lengths;
    size_t axes;
} rdt_shape;

/// The checksum of a tensor. It travels, and enters a result, as 16 hex digits, since JSON numbers do not hold 64 bits.
typedef struct {
    uint64_t bits;
} rdt_checksum;

/// The address of exposed memory, which it does not keep alive. It travels as a list.
typedef struct {
    rdt_actor owner;
    uint64_t key, size;
} rdt_region;

/// The address of a counter that its owner waits for, and that any actor's stream can change. It travels as a list.
typedef struct {
    rdt_actor owner;
    uint64_t key;
} rdt_signal;

/// Some actors, each with a rank from 0 to `size` - 1. It is a plain value, which needs no rdt_keep.
typedef struct {
    uint64_t id;
    uint32_t size;
} rdt_group;

/// Which member of an rdt_value is set.
typedef enum {
    RDT_IS_NULL,
    RDT_IS_BOOLEAN,
    RDT_IS_INTEGER,
    /// An integer above INT64_MAX.
    RDT_IS_LARGE,
    RDT_IS_NUMBER,
    RDT_IS_TEXT,
    RDT_IS_BYTES,
    RDT_IS_LIST,
    RDT_IS_MAP,
    RDT_IS_TENSOR,
    RDT_IS_REF,
    RDT_IS_ACTOR,
    /// Its id is in `large`, and its size in `count`.
    RDT_IS_GROUP,
    RDT__POINTER,
    RDT__UNFETCHED,
    RDT__END,
} rdt_type;

/// A value of any type. Zeroed, it is null.
typedef struct rdt_value {
    rdt_type type;
    /// The items of a list, the entries of a map, or the size of text, bytes or a group.
    size_t count;
    union {
        bool boolean;
        int64_t integer;
        uint64_t large;
        double number;
        const char *text;
        const void *bytes;
        struct rdt_value *items;
        struct rdt_entry *entries;
        rdt_tensor tensor;
        rdt_ref ref;
        rdt_actor actor;
        void *rdt__pointer;
    };
    /// The SDK's memory that it points into, if it does.
    uint64_t rdt__memory;
} rdt_value;

/// One entry of a map.
typedef struct rdt_entry {
    rdt_value key, value;
} rdt_entry;
