/// Handles, and how long they and all else that the SDK gives out last.
///
/// A handle is a small struct that is passed by value, and is empty when its `id` is 0. Copies of it are one handle.
/// Using one that is empty or has ended stops the actor with a message.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define RDT__HANDLE(name)                                                                                              \
    typedef struct name {                                                                                              \
        uint64_t id;                                                                                                   \
    } name

/// A view of device memory. The memory returns to the pool once no view, object or queued work uses it.
RDT__HANDLE(rdt_tensor);
/// A counted reference to an object that may not exist yet. The object ends with its last ref.
RDT__HANDLE(rdt_ref);
/// An actor's address. Its end does not end the actor.
RDT__HANDLE(rdt_actor);
/// Something that ends later. The handle's end does not stop it.
RDT__HANDLE(rdt_op);
/// A file or folder to read.
RDT__HANDLE(rdt_input);
/// A path to write: one file, or a folder of files.
RDT__HANDLE(rdt_output);
/// A file being written. It is discarded if the handle ends before it is finished.
RDT__HANDLE(rdt_output_file);
/// The checked headers of a safetensors model.
RDT__HANDLE(rdt_model);
/// A place at which a stream stops. It opens when the handle ends.
RDT__HANDLE(rdt_gate);
/// A queue of work on manual tensors. The handle's end does not stop it.
RDT__HANDLE(rdt_stream);
/// One member's side of a plan. It keeps its managed tensors alive, and the handle's end stops no launch.
RDT__HANDLE(rdt_plan);

/// `RDT_SCOPE;` makes all that the SDK gives out from there on end with the enclosing block, however that is left.
/// A loop needs one in its body, or what its rounds make piles up until the call returns.
#define RDT_SCOPE                                                                                                      \
    [[gnu::cleanup(rdt__end_scope), maybe_unused]] const uint64_t RDT__NUMBERED(rdt__scope, __COUNTER__) =             \
        rdt__begin_scope()

/// Makes a handle, or a value with all that is in it, last until rdt_drop, and returns it. An actor needs this for
/// whatever it stores in its struct. Strings and bytes of your own in a value are copied.
#define rdt_keep(...)                                                                                                  \
    ({                                                                                                                 \
        auto rdt__kept = (__VA_ARGS__);                                                                                \
        _Generic(rdt__kept, rdt_value: rdt__keep_value, RDT__FOR_HANDLES(rdt__keep_handle))(&rdt__kept);               \
        rdt__kept;                                                                                                     \
    })

/// Ends a handle, or a value with all that is in it, now. It does nothing to one that is empty or has ended.
#define rdt_drop(...)                                                                                                  \
    ({                                                                                                                 \
        auto rdt__dropped = (__VA_ARGS__);                                                                             \
        _Generic(rdt__dropped, rdt_value: rdt__drop_value, RDT__FOR_HANDLES(rdt__drop_handle))(&rdt__dropped);         \
    })

/// Zeroed memory for `count` items, which lasts as long as the scope.
[[gnu::returns_nonnull]] void *rdt_scratch(size_t count, size_t size);

/// A printf-style string, which lasts as long as the scope.
[[gnu::format(printf, 1, 2)]] const char *rdt_format(const char *format, ...);

// clang-format off
#define RDT__FOR_HANDLES(function)                                                                                     \
    rdt_tensor: function, rdt_ref: function, rdt_actor: function, rdt_op: function, rdt_input: function,               \
    rdt_output: function, rdt_output_file: function, rdt_model: function, rdt_gate: function, rdt_stream: function,    \
    rdt_plan: function
// clang-format on
#define RDT__NUMBERED(name, number) RDT__JOINED(name, number)
#define RDT__JOINED(name, number) name##number

uint64_t rdt__begin_scope(void);
void rdt__end_scope(const uint64_t *scope);
void rdt__keep_handle(const void *handle);
void rdt__drop_handle(const void *handle);
