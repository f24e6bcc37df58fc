/// What the C library and the canonical ABI expect of a program, done in a workload's way.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <wasi/api.h>

#include "buffer.h"

/// What clang makes of `int main(int argc, char **argv)`.
int __main_argc_argv(int count, char **words);

[[gnu::weak]] int __main_void(void) {
    rdt_value arguments = rdt_arguments();
    char **words = rdt_scratch(arguments.count + 1, sizeof *words);
    for (size_t i = 0; i < arguments.count; i++)
        words[i] = (char *)arguments.items[i].text;
    return __main_argc_argv((int)arguments.count, words);
}

/// A trap would lose whatever was waiting in a buffer. The host gathers the pieces of each line.
[[gnu::constructor(101)]] static void print_unbuffered(void) { setvbuf(stdout, NULL, _IONBF, 0); }

/// The host returns strings and lists in this memory, so each has room for a zero byte and can be given to `free`.
[[clang::export_name("cabi_realloc")]] void *rdt__reallocate(void *memory, size_t, size_t, size_t size) {
    return rdt__resize(memory, size, 1);
}

void __assert_fail(const char *condition, const char *file, int line, const char *function) {
    rdt__stop("assertion failed: %s\n  at %s (%s:%d)", condition, function, file, line);
}

void abort(void) { rdt__stop("abort() was called"); }

/// WASI tells the host only whether the status is 0.
void _Exit(int status) {
    if (status)
        rdt__stop("exit(%d) was called; to fail with a kind and a message, return rdt_fail(KIND, FORMAT, ...)", status);
    __wasi_proc_exit(0);
}

/// The library defines the two together, so it must be left no reason to bring in its own.
void _exit(int status) { _Exit(status); }
