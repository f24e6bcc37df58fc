/// The places in the user's source that the host's findings and errors name.
#pragma once

#include <stdint.h>

/// The host's number for the place of the user's call. Only the first use of a place asks for it.
/// With 0, the host names only the actor's call, so a place that it will not name refuses nothing.
uint32_t rdt__site(void);
