#include "buffer.h"

#include <stdckdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *rdt__resize(void *memory, size_t count, size_t size) {
    size_t total;
    void *resized = ckd_mul(&total, count, size) || ckd_add(&total, total, 1) ? NULL : realloc(memory, total);
    if (!resized)
        rdt__stop("the actor's own memory, of at most 4 GiB, has run out; does a loop lack its RDT_SCOPE?");
    return resized;
}

void rdt__free_buffer(buffer *bytes) { free(bytes->data); }

static char *extend(buffer *bytes, size_t size) {
    size_t needed;
    if (ckd_add(&needed, bytes->size, size))
        needed = SIZE_MAX;
    if (!bytes->data || needed > bytes->capacity) {
        bytes->capacity = needed < SIZE_MAX / 4 ? needed + needed / 2 + 64 : needed;
        bytes->data = rdt__resize(bytes->data, bytes->capacity, 1);
    }
    bytes->size = needed;
    bytes->data[needed] = 0;
    return bytes->data + needed - size;
}

void rdt__append(buffer *bytes, const void *data, size_t size) {
    char *end = extend(bytes, size);
    if (size)
        memcpy(end, data, size);
}

void rdt__vprint(buffer *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int counted = vsnprintf(NULL, 0, format, again);
    va_end(again);
    size_t size = counted < 0 ? 0 : (size_t)counted;
    vsnprintf(extend(text, size), size + 1, format, arguments);
}

void rdt__print(buffer *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    rdt__vprint(text, format, arguments);
    va_end(arguments);
}

/// The size of the character at the start of `left` bytes, or 0 if there is none.
static size_t character_size(const uint8_t *bytes, size_t left) {
    size_t size = bytes[0] < 0xc2 ? 0 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : bytes[0] < 0xf5 ? 4 : 0;
    if (size == 0 || size > left)
        return 0;
    uint32_t code = bytes[0] & (0x7fu >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    bool overlong = code < (size == 2 ? 0x80 : size == 3 ? 0x800 : 0x10000);
    return overlong || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : size;
}

size_t rdt__utf8_prefix(const char *text, size_t size) {
    const uint8_t *bytes = (const uint8_t *)text;
    size_t valid = 0;
    for (size_t step = 1; valid < size && step; valid += step)
        step = bytes[valid] < 0x80 ? 1 : character_size(bytes + valid, size - valid);
    return valid;
}

wit_string rdt__mended(buffer *text) {
    for (size_t valid = 0; (valid += rdt__utf8_prefix(text->data + valid, text->size - valid)) < text->size;)
        text->data[valid] = '?';
    return (wit_string){text->data, text->size};
}

rdt_error rdt__string(wit_string *string, const char *text, const char *parameter) {
    if (!text)
        return rdt_fail("invalid", "`%s` is NULL", parameter);
    *string = (wit_string){(char *)text, strlen(text)};
    if (rdt__utf8_prefix(text, string->count) < string->count)
        return rdt_fail("invalid", "`%s` is not UTF-8: %s", parameter, text);
    return RDT_OK;
}
