/// Whether the targets of a fetch have the keys of their sources. The host pairs them by their order alone.
///
/// The values must have passed rdt__gather or come from a payload, which bounds their depth.
#pragma once

#include "values.h"

/// The keys and positions that lead to each tensor, as one string after another and then an empty one, to free.
/// It is NULL if the tensors are only in plain lists, which pair by their order.
char *rdt__keys(rdt_value value);

/// Fails if both the sources and the targets have keys, and they differ. The first takes what rdt__keys gave.
rdt_error rdt__require_keys(rdt_value sources, const char *target_keys);
rdt_error rdt__require_keys_of(rdt_value sources, rdt_value targets);
