/// Values, as the rest of the SDK sees them.
#pragma once

#include "buffer.h"
#include "owned.h"

/// How deep lists and maps may nest. It also stops the walk of one that holds itself.
enum { DEEPEST = 128 };

/// The items of a list, or the keys and values of a map in turn. Any other value has none.
static inline size_t child_count(rdt_value value) {
    return value.type == RDT_IS_LIST ? value.count : value.type == RDT_IS_MAP ? 2 * value.count : 0;
}

/// Stops the actor if the memory that a value points into has ended.
static inline void require_live(rdt_value value) {
    if (value.rdt__memory)
        rdt__host(value.rdt__memory, MEMORY);
}

/// "a tensor", "an integer" and so on.
const char *rdt__type_name(rdt_type type);

/// The error for what only a pattern or an argument can be, or for text that is not UTF-8.
rdt_error rdt__check_sendable(rdt_value value, size_t depth);

/// Text or bytes in memory of their own, in the innermost scope.
rdt_value rdt__copy_bytes(rdt_type type, const void *data, size_t size);

/// These take over what the host has returned.
rdt_value rdt__text_value(wit_string text);
rdt_value rdt__text_list(wit_list_string texts);

/// Appends the host's handle of each tensor, ref or actor in a value, in the order of its payload.
/// Whatever else is in it, other than a list, is an error unless `others_allowed`.
rdt_error rdt__gather(buffer *handles, rdt_value value, rdt_type type, bool others_allowed);

static inline wit_list_handle handle_list(buffer handles) {
    return (wit_list_handle){(wit_handle *)handles.data, handles.size / sizeof(wit_handle)};
}

static inline wit_list_u8 byte_list(rdt_bytes bytes) { return (wit_list_u8){(uint8_t *)bytes.data, bytes.size}; }

static inline wit_list_u64 length_list(rdt_shape shape) {
    return (wit_list_u64){(uint64_t *)shape.lengths, shape.axes};
}

/// Like rdt__unpack, with a word for the items of the outermost list, such as "argument".
rdt_error rdt__unpack_items(rdt_value patterns, rdt_value list, const char *noun);
