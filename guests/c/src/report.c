/// Results, which the host takes as JSON, metrics, progress, notes and rare cases.
#include <inttypes.h>
#include <math.h>

#include "values.h"

static void write_text(buffer *json, rdt_value text) {
    rdt__append(json, "\"", 1);
    for (size_t i = 0; i < text.count; i++) {
        uint8_t byte = (uint8_t)text.text[i];
        if (byte < ' ' || byte == '"' || byte == '\\')
            rdt__print(json, "\\u%04x", byte);
        else
            rdt__append(json, &byte, 1);
    }
    rdt__append(json, "\"", 1);
}

static rdt_error refuse(const char *key, const char *what) {
    return rdt_fail("invalid", "result \"%s\" has %s, which JSON cannot hold", key, what);
}

static rdt_error write_json(buffer *json, rdt_value value, const char *key, size_t depth) {
    TRY(rdt__check_sendable(value, depth));
    bool is_map = value.type == RDT_IS_MAP;
    switch (value.type) {
    case RDT_IS_NULL:
        rdt__print(json, "null");
        return RDT_OK;
    case RDT_IS_BOOLEAN:
        rdt__print(json, value.boolean ? "true" : "false");
        return RDT_OK;
    case RDT_IS_INTEGER:
        rdt__print(json, "%" PRId64, value.integer);
        return RDT_OK;
    case RDT_IS_LARGE:
        rdt__print(json, "%" PRIu64, value.large);
        return RDT_OK;
    case RDT_IS_NUMBER:
        // With an exponent, a whole number is not held to the bounds of an integer.
        rdt__print(json, "%.16e", value.number);
        return isfinite(value.number) ? RDT_OK : refuse(key, "a number that is not finite");
    case RDT_IS_TEXT:
        write_text(json, value);
        return RDT_OK;
    case RDT_IS_BYTES:
        rdt__print(json, "[");
        for (size_t i = 0; i < value.count; i++)
            rdt__print(json, i ? ",%u" : "%u", ((const uint8_t *)value.bytes)[i]);
        rdt__print(json, "]");
        return RDT_OK;
    case RDT_IS_LIST:
    case RDT_IS_MAP:
        rdt__print(json, is_map ? "{" : "[");
        for (size_t i = 0; i < child_count(value); i++) {
            if (is_map && i % 2 == 0 && value.items[i].type != RDT_IS_TEXT)
                return refuse(key, "a key that is not a string");
            rdt__append(json, is_map && i % 2 ? ":" : ",", i > 0);
            TRY(write_json(json, value.items[i], key, depth + 1));
        }
        rdt__print(json, is_map ? "}" : "]");
        return RDT_OK;
    default:
        return refuse(key, rdt__type_name(value.type));
    }
}

rdt_error rdt__result(const char *key, rdt_value value) {
    STRING(key);
    BUFFER(json);
    TRY(write_json(&json, value, key, 0));
    return wit_report_set_result(key_string, (wit_string){json.data, json.size});
}

rdt_error rdt_observe(const char *metric, const char *unit, double amount) {
    STRING(metric);
    STRING(unit);
    return wit_report_observe(metric_string, unit_string, amount);
}

void rdt_progress(uint64_t done, uint64_t total) { wit_report_progress(done, total); }

rdt_error rdt_note(const char *format, ...) {
    BUFFER(text);
    va_list arguments;
    va_start(arguments, format);
    rdt__vprint(&text, format, arguments);
    va_end(arguments);
    return wit_report_note(rdt__mended(&text));
}

rdt_error rdt_sometimes(const char *name, bool condition) {
    STRING(name);
    return wit_report_sometimes(name_string, condition);
}
