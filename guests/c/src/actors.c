#include "dispatch.h"
#include "ops.h"
#include "payload.h"

rdt_error rdt__start_workers(uint32_t *started, uint32_t count, rdt_worker_options options) {
    TEMPORARY(worker_options, choices) = some(wit_worker_options_new());
    wit_worker_options_slots(choices.value, options.slots);
    return wit_actors_start_workers(started ? started : &(uint32_t){}, count, choices);
}

static rdt_error choose_spawn(wit_handle choices, rdt_spawn_options options) {
    if (options.worker < -1 || options.worker > UINT32_MAX)
        return rdt_fail("invalid", "%lld is not the index of a worker", (long long)options.worker);
    if (options.worker >= 0)
        wit_spawn_options_worker(choices, (uint32_t)options.worker);
    if (options.node < -1 || options.node > UINT32_MAX)
        return rdt_fail("invalid", "%lld is not the index of a node", (long long)options.node);
    if (options.node >= 0)
        wit_spawn_options_node(choices, (uint32_t)options.node);
    wit_spawn_options_slots(choices, options.slots);
    const char *name = options.name;
    if (name) {
        STRING(name);
        wit_spawn_options_name(choices, name_string);
    }
    return RDT_OK;
}

rdt_error rdt__spawn(rdt_actor *actor, const char *class_name, rdt_value arguments, rdt_spawn_options options) {
    STRING(class_name);
    TRY(rdt__find_class(&(const rdt__class *){}, class_name));
    TEMPORARY(spawn_options, choices) = some(wit_spawn_options_new());
    TRY(choose_spawn(choices.value, options));
    TEMPORARY(value, packed) = {};
    BUFFER(fetch);
    TRY(rdt__encode(&packed, arguments, &fetch));
    return MAKE(actor, wit_actors_spawn, class_name_string, packed.value, handle_list(fetch), choices);
}

rdt_error rdt__restart(rdt_actor *actor, rdt_actor old, rdt_value arguments) {
    TEMPORARY(value, packed) = {};
    BUFFER(fetch);
    TRY(rdt__encode(&packed, arguments, &fetch));
    return MAKE(actor, wit_actors_restart, HOST(old), packed.value, handle_list(fetch));
}

rdt_error rdt__invoke(rdt_ref *ref, rdt_actor actor, const char *method, rdt_value arguments, rdt_put_options returns) {
    STRING(method);
    TEMPORARY(put_options, returning) = {};
    TEMPORARY(invoke_options, choices) = {};
    TRY(rdt__put_options(&returning, returns));
    if (returning.present) {
        choices = some(wit_invoke_options_new());
        wit_invoke_options_returns(choices.value, returning.value);
    }
    TEMPORARY(value, packed) = {};
    BUFFER(payload);
    BUFFER(fetch);
    TRY(rdt__encode_arguments(&packed, &payload, arguments, &fetch));
    if (packed.present)
        return MAKE(ref, wit_actors_invoke, HOST(actor), method_string, packed.value, handle_list(fetch), choices);
    wit_list_u8 bytes = byte_list(RDT_BYTES(payload.data, payload.size));
    return MAKE(ref, wit_actors_invoke_plain, HOST(actor), method_string, bytes, handle_list(fetch), choices);
}

rdt_value rdt_unfetched(rdt_ref ref) { return (rdt_value){.type = RDT__UNFETCHED, .ref = ref}; }

rdt_error rdt__ready(rdt_value actors) {
    BUFFER(gathered);
    TRY(rdt__gather(&gathered, actors, RDT_IS_ACTOR, false));
    wit_list_handle handles = handle_list(gathered);
    OPS(ops, handles.count);
    for (; ops.count < handles.count; ops.count++) {
        rdt_op *op = &ops.items[ops.count];
        TRY(MAKE(op, wit_actor_ready, handles.items[ops.count]));
    }
    return rdt__wait_all(ops.items, ops.count, (rdt_wait_options){RDT_FOREVER});
}

rdt_error rdt_lookup(rdt_actor *actor, const char *name) {
    STRING(name);
    return FIND(actor, wit_actors_lookup, name_string);
}

uint64_t rdt_actor_id(rdt_actor actor) { return wit_actor_id(HOST(actor)); }

const char *rdt_actor_name(rdt_actor actor) { return rdt__own_text(wit_actor_name(HOST(actor))); }

const char *rdt_actor_class(rdt_actor actor) { return rdt__own_text(wit_actor_class(HOST(actor))); }

uint32_t rdt_actor_worker(rdt_actor actor) { return wit_actor_worker(HOST(actor)); }

rdt_actor rdt_actor_duplicate(rdt_actor actor) { return OWN(rdt_actor, wit_actor_duplicate(HOST(actor))); }

rdt_error rdt_actor_ready(rdt_op *op, rdt_actor actor) { return MAKE(op, wit_actor_ready, HOST(actor)); }

rdt_error rdt_actor_kill(rdt_op *op, rdt_actor actor) { return MAKE(op, wit_actor_kill, HOST(actor)); }
