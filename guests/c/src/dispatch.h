/// The classes of this workload.
#pragma once

#include "errors.h"

/// The class of this name, or an error that lists those that there are.
rdt_error rdt__find_class(const rdt__class **found, const char *name);
