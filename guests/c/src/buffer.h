/// Growing arrays of bytes, and text for the host.
#pragma once

#include <stdarg.h>

#include "errors.h"

typedef struct {
    char *data;
    size_t size, capacity;
} buffer;

/// Declares an empty buffer that is freed with its block.
#define BUFFER(name) [[gnu::cleanup(rdt__free_buffer)]] buffer name = {}

/// Like `realloc`, with room for a zero byte after the items. It stops the actor if memory has run out.
[[gnu::returns_nonnull]] void *rdt__resize(void *memory, size_t count, size_t size);

void rdt__free_buffer(buffer *bytes);

/// After this and the next two, `data` is not NULL and ends with a zero byte that `size` does not count.
void rdt__append(buffer *bytes, const void *data, size_t size);
[[gnu::format(printf, 2, 3)]] void rdt__print(buffer *text, const char *format, ...);
[[gnu::format(printf, 2, 0)]] void rdt__vprint(buffer *text, const char *format, va_list arguments);

/// The size of the longest start of some text that is UTF-8, which is all that the host takes as a string.
size_t rdt__utf8_prefix(const char *text, size_t size);

/// Puts a question mark for each byte that is not UTF-8.
wit_string rdt__mended(buffer *text);

rdt_error rdt__string(wit_string *string, const char *text, const char *parameter);

/// Declares `name_string` for the host from the C string `name`, or returns an error.
#define STRING(name)                                                                                                   \
    wit_string name##_string;                                                                                          \
    TRY(rdt__string(&name##_string, name, #name))
