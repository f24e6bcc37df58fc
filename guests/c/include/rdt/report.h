/// Results, metrics and progress. Any actor may report.
#pragma once

#include "values.h"

/// Sets a result: a value without handles that must be equal on every run, and so enters the digest.
/// Integers must lie within ±2^53. Bytes become a list of numbers.
#define rdt_result(key, ...) RDT__AT(rdt__result(key, rdt_pack(__VA_ARGS__)))

/// Adds a finite measurement to a metric. A metric keeps one unit; times use "s".
rdt_error rdt_observe(const char *metric, const char *unit, double amount);

/// Says how far the run has come, for the progress bar.
void rdt_progress(uint64_t done, uint64_t total);

rdt_error rdt__result(const char *key, rdt_value value);
