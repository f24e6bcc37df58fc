/// Errors, as the rest of the SDK sees them.
#pragma once

#define RDT__IMPLEMENTATION
#include <rdt.h>
#include <rdt_wit.h>

/// RDT_TRY without the line, since only the user's are shown.
#define TRY(...)                                                                                                       \
    do {                                                                                                               \
        rdt_error tried = (__VA_ARGS__);                                                                               \
        if (tried)                                                                                                     \
            return tried;                                                                                              \
    } while (0)

/// The user's call that is under way, or NULL.
rdt__place *rdt__current_place(void);

/// The host's handle for the error that a call ends with.
wit_handle rdt__export_error(rdt_error error, bool from_main);

/// Traps, for a defect after which the actor cannot go on.
[[noreturn, gnu::format(printf, 1, 2)]] void rdt__stop(const char *format, ...);
