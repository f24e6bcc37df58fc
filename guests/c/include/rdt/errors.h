/// Errors. Names with two underscores, here and in the other headers, are the SDK's own.
#pragma once

#include <stdint.h>

/// RDT_OK, or the number of a failure. It needs no release: an actor remembers its latest 64.
typedef int rdt_error;

#define RDT_OK 0

/// Makes an error with a printf-style message. The usual kind is "failed". From `main`, "usage" and "bad-input" give
/// exit code 2, and are shown without lines.
[[gnu::format(printf, 2, 3)]] rdt_error rdt_fail(const char *kind, const char *format, ...);

/// A stable name to branch on, such as "timeout" or "freed"; wit/host.wit lists the host's. It is "none" for RDT_OK.
const char *rdt_error_kind(rdt_error error);

/// Whether an error is of this kind.
bool rdt_error_is(rdt_error error, const char *kind);

/// What went wrong, for people.
const char *rdt_error_message(rdt_error error);

/// The actor and call that first failed with this error, such as "rollout-2.sync". NULL until it has left that call.
const char *rdt_error_origin(rdt_error error);

/// Returns from the function if `step` fails, and adds this line to those that the error shows.
#define RDT_TRY(...)                                                                                                   \
    do {                                                                                                               \
        rdt_error rdt__error = (__VA_ARGS__);                                                                          \
        if (rdt__error)                                                                                                \
            return rdt__trace(rdt__error, RDT__PLACE);                                                                 \
    } while (0)

/// Returns an error of kind "failed" unless a condition holds. Unlike with `assert`, the actor lives on.
#define RDT_REQUIRE(...) RDT_TRY((__VA_ARGS__) ? RDT_OK : (rdt_fail)("failed", "%s is not true", #__VA_ARGS__))

typedef struct {
    const char *file, *function;
    int line;
    /// The host's number for this place, once it has been asked for one.
    bool named;
    uint32_t site;
} rdt__place;

#define RDT__PLACE                                                                                                     \
    ({                                                                                                                 \
        static rdt__place rdt__here = {.file = __FILE__, .function = __func__, .line = __LINE__};                      \
        &rdt__here;                                                                                                    \
    })

/// Makes a call with its place known, for its error and for what the host says of it later.
#define RDT__AT(...) rdt__leave((rdt__enter(RDT__PLACE), __VA_ARGS__))

/// Named options after their defaults, which they override.
#define RDT__OPTIONS(type, ...)                                                                                        \
    _Pragma("clang diagnostic push")                                                                                   \
        _Pragma("clang diagnostic ignored \"-Winitializer-overrides\"")((type){__VA_ARGS__})                           \
            _Pragma("clang diagnostic pop")

void rdt__enter(rdt__place *place);
[[gnu::warn_unused_result]] rdt_error rdt__leave(rdt_error error);
rdt_error rdt__trace(rdt_error error, const rdt__place *place);
