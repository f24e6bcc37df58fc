/// The table of all that the SDK has given out: the host's handles, and memory.
#pragma once

#include "errors.h"

typedef enum {
    VACANT,
    MEMORY,
    TENSOR,
    REF,
    ACTOR,
    OP,
    INPUT,
    OUTPUT,
    OUTPUT_FILE,
    MODEL,
    GATE,
    STREAM,
    PLAN
} owned_kind;

/// How the value of an op is read.
typedef enum { NO_CONTENTS, OBJECT, TENSOR_LIST, NOTIFICATION } op_contents;

// clang-format off
#define KIND_OF(handle) _Generic(handle,                                                                               \
    rdt_tensor: TENSOR, rdt_ref: REF, rdt_actor: ACTOR, rdt_op: OP, rdt_input: INPUT, rdt_output: OUTPUT,              \
    rdt_output_file: OUTPUT_FILE, rdt_model: MODEL, rdt_gate: GATE, rdt_stream: STREAM, rdt_plan: PLAN)
// clang-format on

/// The host's handle behind one of the user's.
#define HOST(handle) rdt__host((handle).id, KIND_OF(handle))

/// Makes a host's handle one of the user's, of this type.
#define OWN(type, handle) ((type){rdt__own(KIND_OF((type){}), handle)})

/// Calls a host function that makes a handle, and stores that at `output`, or drops it if that is NULL.
#define MAKE(output, function, ...)                                                                                    \
    ({                                                                                                                 \
        wit_handle made;                                                                                               \
        rdt_error failed = function(&made __VA_OPT__(, ) __VA_ARGS__);                                                 \
        if (!failed && output)                                                                                         \
            *output = OWN(typeof(*output), made);                                                                      \
        else if (!failed)                                                                                              \
            rdt__release(OWN(typeof(*output), made).id);                                                               \
        failed;                                                                                                        \
    })

/// Like MAKE, for a handle that may be absent.
#define FIND(output, function, ...)                                                                                    \
    ({                                                                                                                 \
        wit_option_handle found;                                                                                       \
        rdt_error failed = function(&found, __VA_ARGS__);                                                              \
        if (!failed)                                                                                                   \
            *output = found.present ? OWN(typeof(*output), found.value) : (typeof(*output)){};                         \
        failed;                                                                                                        \
    })

/// Declares a host's handle that is dropped with its block, or an option of one.
#define TEMPORARY(resource, name) [[gnu::cleanup(drop_##resource)]] wit_option_handle name

#define DROPPED_WITH_BLOCK(resource)                                                                                   \
    static inline void drop_##resource(const wit_option_handle *handle) {                                              \
        if (handle->present)                                                                                           \
            wit_##resource##_drop(handle->value);                                                                      \
    }

DROPPED_WITH_BLOCK(allocate_options)
DROPPED_WITH_BLOCK(fetch_options)
DROPPED_WITH_BLOCK(invoke_options)
DROPPED_WITH_BLOCK(put_options)
DROPPED_WITH_BLOCK(spawn_options)
DROPPED_WITH_BLOCK(value)
DROPPED_WITH_BLOCK(worker_options)

static inline wit_option_handle some(wit_handle handle) { return (wit_option_handle){true, handle}; }

/// These two add an entry to the innermost scope, and return its id, which is never 0.
uint64_t rdt__own(owned_kind kind, wit_handle handle);
uint64_t rdt__own_memory(void *memory);

/// Stops the actor unless the id is that of a live entry of this kind.
wit_handle rdt__host(uint64_t id, owned_kind kind);
bool rdt__is_live(uint64_t id);
void rdt__keep(uint64_t id);
void rdt__release(uint64_t id);

op_contents *rdt__contents(rdt_op op);

/// What rdt__keys gave for the targets of a fetch, which is freed with the op, or NULL.
char **rdt__target_keys(rdt_op op);

/// These put what the host has returned in the innermost scope.
const char *rdt__own_text(wit_string text);
rdt_bytes rdt__own_bytes(wit_list_u8 bytes);
