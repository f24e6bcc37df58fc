/// Results, metrics, progress, notes and rare cases. Any actor may report.
#pragma once

#include "values.h"

/// Sets a result: a value without handles that must be equal on every run, and so enters the digest.
/// Integers must lie within ±2^53. Bytes become a list of numbers.
#define rdt_result(key, ...) RDT__AT(rdt__result(key, rdt_pack(__VA_ARGS__)))

/// Adds a finite measurement to a metric. A metric keeps one unit; times use "s".
rdt_error rdt_observe(const char *metric, const char *unit, double amount);

/// Says how far the run has come, for the progress bar.
void rdt_progress(uint64_t done, uint64_t total);

/// Adds a line, formatted as by printf, to the story of a simulated run. A live run drops it.
[[gnu::format(printf, 1, 2)]] rdt_error rdt_note(const char *format, ...);

/// Counts a rare case if `condition` holds. `explore` lists the names whose condition held in no run.
rdt_error rdt_sometimes(const char *name, bool condition);

rdt_error rdt__result(const char *key, rdt_value value);
