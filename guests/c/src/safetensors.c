#include <stdlib.h>

#include "values.h"

rdt_error rdt_model_open(rdt_model *model, rdt_input source) { return MAKE(model, wit_model_open, HOST(source)); }

rdt_value rdt_model_entries(rdt_model model) {
    auto entries = wit_model_entries(HOST(model));
    rdt_value list = rdt_new_list(entries.count);
    for (size_t i = 0; i < entries.count; i++) {
        auto entry = entries.items[i];
        list.items[i] = rdt_map("name", rdt__text_value(entry.f0), "dtype", rdt__text_value(entry.f1), "shape",
                                rdt_array(entry.f2.items, entry.f2.count));
        free(entry.f2.items);
    }
    free(entries.items);
    return list;
}

rdt_value rdt_model_metadata(rdt_model model) {
    auto pairs = wit_model_metadata(HOST(model));
    rdt_value map = rdt_new_map(pairs.count);
    for (size_t i = 0; i < pairs.count; i++)
        map.entries[i] = (rdt_entry){rdt__text_value(pairs.items[i].f0), rdt__text_value(pairs.items[i].f1)};
    free(pairs.items);
    return map;
}

rdt_error rdt_model_load(rdt_model model, const char *name, uint64_t offset, rdt_tensor view) {
    STRING(name);
    return wit_model_load(HOST(model), name_string, offset, HOST(view));
}

rdt_error rdt_model_load_each(rdt_model model, const rdt_load *loads, size_t count) {
    BUFFER(list);
    for (size_t i = 0; i < count; i++) {
        const char *name = loads[i].name;
        STRING(name);
        wit_tuple_string_u64_handle load = {name_string, loads[i].offset, HOST(loads[i].view)};
        rdt__append(&list, &load, sizeof load);
    }
    return wit_model_load_each(HOST(model), (wit_list_tuple_string_u64_handle){(void *)list.data, count});
}

static rdt_error allocate_entry(rdt_entry *allocated, rdt_value entry) {
    rdt_value name;
    const char *dtype;
    rdt_shape shape;
    rdt_tensor tensor;
    TRY(rdt__unpack(rdt_map("name", &name, "dtype", &dtype, "shape", &shape), entry));
    TRY(rdt__allocate(&tensor, dtype, shape, (rdt_allocate_options){}));
    *allocated = (rdt_entry){name, rdt_pack(tensor)};
    return RDT_OK;
}

/// Gives a map the name and the loaded tensor of each of a model's entries.
static rdt_error load_entries(rdt_value map, rdt_model model, rdt_value entries) {
    BUFFER(loads);
    for (size_t i = 0; i < entries.count; i++) {
        TRY(allocate_entry(&map.entries[i], entries.items[i]));
        rdt_load load = {.name = map.entries[i].key.text, .view = map.entries[i].value.tensor};
        rdt__append(&loads, &load, sizeof load);
    }
    return rdt_model_load_each(model, (void *)loads.data, entries.count);
}

rdt_error rdt_load_safetensors(rdt_value *tensors, const char *name) {
    rdt_input input;
    rdt_model model;
    TRY(rdt_input_open(&input, name));
    if (!input.id)
        return rdt_fail("usage", "this workload needs --input %s=PATH", name);
    TRY(rdt_model_open(&model, input));
    rdt_value entries = rdt_model_entries(model), map = rdt_new_map(entries.count);
    rdt_error error = load_entries(map, model, entries);
    if (error)
        rdt_drop(map);
    else
        *tensors = map;
    rdt_drop(model);
    rdt_drop(input);
    return error;
}

static rdt_error require_map(rdt_value value, const char *parameter) {
    require_live(value);
    if (value.type != RDT_IS_MAP)
        return rdt_fail("invalid", "`%s` must be a map, and is %s", parameter, rdt__type_name(value.type));
    return RDT_OK;
}

static rdt_error append_string(buffer *strings, rdt_value value) {
    const char *text;
    TRY(rdt__unpack(rdt_pack(&text), value));
    STRING(text);
    rdt__append(strings, &text_string, sizeof text_string);
    return RDT_OK;
}

rdt_error rdt_save_safetensors(rdt_output_file file, rdt_value tensors, rdt_value metadata) {
    TRY(require_map(tensors, "tensors"));
    TRY(require_map(metadata, "metadata"));
    BUFFER(names);
    BUFFER(views);
    BUFFER(pairs);
    for (size_t i = 0; i < tensors.count; i++) {
        rdt_tensor tensor;
        TRY(append_string(&names, tensors.entries[i].key));
        TRY(rdt__unpack(rdt_pack(&tensor), tensors.entries[i].value));
        rdt__append(&views, &(wit_handle){HOST(tensor)}, sizeof(wit_handle));
    }
    for (size_t i = 0; i < child_count(metadata); i++)
        TRY(append_string(&pairs, metadata.items[i]));
    return wit_safetensors_save(HOST(file), (wit_list_string){(void *)names.data, tensors.count}, handle_list(views),
                                (wit_list_tuple_string_string){(void *)pairs.data, metadata.count});
}
