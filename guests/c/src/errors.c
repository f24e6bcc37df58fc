#include "buffer.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    REMEMBERED = 64,
    MOST_LINES = 32,
    MOST_NESTED_CALLS = 16,
    /// Far above the small numbers that C functions return by habit, so that those are told from errors.
    FIRST_NUMBER = 1 << 20,
};

typedef struct {
    rdt_error number;
    buffer kind, message, origin;
    /// Only the host's own handle can carry an origin onward.
    wit_option_handle handle;
    const rdt__place *lines[MOST_LINES];
    size_t depth;
} failure;

static failure failures[REMEMBERED];
static rdt_error next_number = FIRST_NUMBER;

/// A call of the SDK may be among the arguments of another.
static rdt__place *places[MOST_NESTED_CALLS];
static size_t nesting;

static failure *new_failure(void) {
    failure *made = &failures[next_number % REMEMBERED];
    if (made->handle.present)
        wit_error_drop(made->handle.value);
    rdt__free_buffer(&made->kind);
    rdt__free_buffer(&made->message);
    rdt__free_buffer(&made->origin);
    *made = (failure){.number = next_number};
    next_number = next_number == INT_MAX ? FIRST_NUMBER : next_number + 1;
    return made;
}

/// The record of an error that is not RDT_OK. A number that has none gets one that says so.
static failure *failure_of(rdt_error error) {
    if (error < FIRST_NUMBER)
        error = rdt_fail("failed", "a function returned %d; to say why, return rdt_fail(KIND, FORMAT, ...)", error);
    else if (failures[error % REMEMBERED].number != error)
        error = rdt_fail("failed", "an error was forgotten, since %d or more came after it", REMEMBERED);
    return &failures[error % REMEMBERED];
}

static buffer adopted(wit_string text) {
    text.items[text.count] = 0;
    return (buffer){text.items, text.count, text.count};
}

int wit_failed(wit_handle error) {
    failure *made = new_failure();
    made->kind = adopted(wit_error_kind(error));
    made->message = adopted(wit_error_message(error));
    wit_option_string origin = wit_error_origin(error);
    if (origin.present) {
        made->origin = adopted(origin.value);
        made->handle = (wit_option_handle){true, error};
    } else {
        wit_error_drop(error);
    }
    return made->number;
}

rdt_error rdt_fail(const char *kind, const char *format, ...) {
    // The arguments may be parts of the very error whose record is about to be reused.
    buffer name = {}, message = {};
    rdt__print(&name, "%s", kind ? kind : "failed");
    va_list arguments;
    va_start(arguments, format);
    rdt__vprint(&message, format, arguments);
    va_end(arguments);
    failure *made = new_failure();
    made->kind = name;
    made->message = message;
    return made->number;
}

const char *rdt_error_kind(rdt_error error) { return error ? failure_of(error)->kind.data : "none"; }

bool rdt_error_is(rdt_error error, const char *kind) { return strcmp(rdt_error_kind(error), kind) == 0; }

const char *rdt_error_message(rdt_error error) { return error ? failure_of(error)->message.data : ""; }

const char *rdt_error_origin(rdt_error error) { return error ? failure_of(error)->origin.data : NULL; }

rdt_error rdt__trace(rdt_error error, const rdt__place *place) {
    failure *traced = failure_of(error);
    const rdt__place *last = traced->depth ? traced->lines[traced->depth - 1] : NULL;
    bool repeats = last && last->line == place->line && strcmp(last->file, place->file) == 0;
    if (!repeats && traced->depth < MOST_LINES)
        traced->lines[traced->depth++] = place;
    return traced->number;
}

void rdt__enter(rdt__place *place) { places[nesting++ % MOST_NESTED_CALLS] = place; }

rdt_error rdt__leave(rdt_error error) {
    const rdt__place *place = places[--nesting % MOST_NESTED_CALLS];
    return error ? rdt__trace(error, place) : RDT_OK;
}

rdt__place *rdt__current_place(void) { return nesting ? places[(nesting - 1) % MOST_NESTED_CALLS] : NULL; }

static void print_lines(buffer *text, const failure *traced) {
    for (size_t i = 0; i < traced->depth; i++)
        rdt__print(text, "\n  at %s (%s:%d)", traced->lines[i]->function, traced->lines[i]->file,
                   traced->lines[i]->line);
}

wit_handle rdt__export_error(rdt_error error, bool from_main) {
    failure *ending = failure_of(error);
    bool for_end_user = rdt_error_is(ending->number, "usage") || rdt_error_is(ending->number, "bad-input");
    BUFFER(text);
    if (ending->handle.present) {
        // The message of such a handle cannot grow. The driver's lines are printed instead, as the run is over.
        print_lines(&text, ending);
        if (from_main && text.size && !for_end_user)
            fprintf(stderr, "the error of %s reached the driver%s\n", ending->origin.data, text.data);
        ending->handle.present = false;
        return ending->handle.value;
    }
    rdt__append(&text, ending->message.data, ending->message.size);
    if (!for_end_user)
        print_lines(&text, ending);
    return wit_error_new(rdt__mended(&ending->kind), rdt__mended(&text));
}

void rdt__stop(const char *format, ...) {
    // Memory may be what has run out.
    static char words[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    const rdt__place *place = rdt__current_place();
    size_t size = strlen(words);
    if (place)
        snprintf(words + size, sizeof words - size, "\n  at %s (%s:%d)", place->function, place->file, place->line);
    wit_errors_explain_trap(rdt__mended(&(buffer){.data = words, .size = strlen(words)}));
    __builtin_trap();
}
