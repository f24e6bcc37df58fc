#include "owned.h"

#include <stdlib.h>
#include <string.h>

#include "buffer.h"

/// An id is an entry's index below its generation, which rises at each release so that an old id finds nothing.
///
/// Entries that are not kept are linked in the order of their birth, in a ring through entry 0. A scope is a time,
/// and owns those that were born since. A kept entry is linked to itself, and a vacant one to the next vacant one.
typedef struct {
    uint64_t birth;
    uint32_t generation, older, newer;
    owned_kind kind;
    op_contents contents;
    char *target_keys;
    union {
        wit_handle handle;
        void *memory;
    };
} entry;

static const struct {
    const char *name;
    void (*drop)(wit_handle);
} kinds[] = {
    [MEMORY] = {"rdt_value", NULL},
    [TENSOR] = {"rdt_tensor", wit_tensor_drop},
    [REF] = {"rdt_ref", wit_ref_drop},
    [ACTOR] = {"rdt_actor", wit_actor_drop},
    [OP] = {"rdt_op", wit_op_drop},
    [INPUT] = {"rdt_input", wit_input_drop},
    [OUTPUT] = {"rdt_output", wit_output_drop},
    [OUTPUT_FILE] = {"rdt_output_file", wit_output_file_drop},
    [MODEL] = {"rdt_model", wit_model_drop},
    [GATE] = {"rdt_gate", wit_gate_drop},
    [STREAM] = {"rdt_stream", wit_stream_drop},
    [PLAN] = {"rdt_plan", wit_plan_drop},
};

static entry *entries;
static uint32_t capacity, first_vacant;
static uint64_t births;

static void grow(void) {
    uint32_t old = capacity;
    capacity = old ? 2 * old : 64;
    entries = rdt__resize(entries, capacity, sizeof(entry));
    memset(entries + old, 0, (capacity - old) * sizeof(entry));
    for (uint32_t index = capacity - 1; index >= old && index > 0; index--) {
        entries[index].newer = first_vacant;
        first_vacant = index;
    }
}

uint64_t rdt__own(owned_kind kind, wit_handle handle) {
    if (!first_vacant)
        grow();
    uint32_t index = first_vacant, generation = entries[index].generation, newest = entries[0].older;
    first_vacant = entries[index].newer;
    entries[index] =
        (entry){.birth = ++births, .generation = generation, .older = newest, .kind = kind, .handle = handle};
    entries[newest].newer = entries[0].older = index;
    return (uint64_t)generation << 32 | index;
}

uint64_t rdt__own_memory(void *memory) {
    uint64_t id = rdt__own(MEMORY, 0);
    entries[(uint32_t)id].memory = memory;
    return id;
}

bool rdt__is_live(uint64_t id) {
    uint32_t index = (uint32_t)id;
    return index < capacity && entries[index].kind != VACANT && entries[index].generation == id >> 32;
}

wit_handle rdt__host(uint64_t id, owned_kind kind) {
    if (id == 0)
        rdt__stop("an empty %s was used", kinds[kind].name);
    if (!rdt__is_live(id) || entries[(uint32_t)id].kind != kind)
        rdt__stop("an %s was used after its end, or before it was set; to outlast its scope or call it needs rdt_keep",
                  kinds[kind].name);
    return entries[(uint32_t)id].handle;
}

op_contents *rdt__contents(rdt_op op) {
    HOST(op);
    return &entries[(uint32_t)op.id].contents;
}

char **rdt__target_keys(rdt_op op) {
    HOST(op);
    return &entries[(uint32_t)op.id].target_keys;
}

static void unlink_entry(uint32_t index) {
    entry *leaving = &entries[index];
    entries[leaving->older].newer = leaving->newer;
    entries[leaving->newer].older = leaving->older;
    leaving->older = leaving->newer = index;
}

static void vacate(uint32_t index) {
    entry *ending = &entries[index];
    unlink_entry(index);
    if (ending->kind == MEMORY)
        free(ending->memory);
    else
        kinds[ending->kind].drop(ending->handle);
    free(ending->target_keys);
    *ending = (entry){.generation = ending->generation + 1, .newer = first_vacant};
    first_vacant = index;
}

void rdt__keep(uint64_t id) {
    if (id && !rdt__is_live(id))
        rdt__stop("rdt_keep was given something that has ended already");
    if (id)
        unlink_entry((uint32_t)id);
}

void rdt__release(uint64_t id) {
    if (rdt__is_live(id))
        vacate((uint32_t)id);
}

void rdt__keep_handle(const void *handle) { rdt__keep(*(const uint64_t *)handle); }

void rdt__drop_handle(const void *handle) { rdt__release(*(const uint64_t *)handle); }

uint64_t rdt__begin_scope(void) { return births; }

void rdt__end_scope(const uint64_t *scope) {
    while (entries && entries[entries[0].older].birth > *scope)
        vacate(entries[0].older);
}

void *rdt_scratch(size_t count, size_t size) {
    void *memory = rdt__resize(NULL, count, size);
    rdt__own_memory(memory);
    return memset(memory, 0, count * size);
}

const char *rdt_format(const char *format, ...) {
    buffer text = {};
    va_list arguments;
    va_start(arguments, format);
    rdt__vprint(&text, format, arguments);
    va_end(arguments);
    rdt__own_memory(text.data);
    return text.data;
}

const char *rdt__own_text(wit_string text) {
    text.items[text.count] = 0;
    rdt__own_memory(text.items);
    return text.items;
}

rdt_bytes rdt__own_bytes(wit_list_u8 bytes) {
    return (rdt_bytes){rdt__own_text((wit_string){(char *)bytes.items, bytes.count}), bytes.count};
}
