#include "values.h"

rdt_error rdt_input_open(rdt_input *input, const char *name) {
    STRING(name);
    return FIND(input, wit_input_open, name_string);
}

const char *rdt_input_path(rdt_input input) { return rdt__own_text(wit_input_path(HOST(input))); }

bool rdt_input_is_folder(rdt_input input) { return wit_input_is_folder(HOST(input)); }

uint64_t rdt_input_size(rdt_input input) { return wit_input_size(HOST(input)); }

rdt_error rdt_input_entries(rdt_value *names, rdt_input folder) {
    wit_list_string entries;
    TRY(wit_input_entries(&entries, HOST(folder)));
    *names = rdt__text_list(entries);
    return RDT_OK;
}

rdt_error rdt_input_child(rdt_input *child, rdt_input folder, const char *name) {
    STRING(name);
    return MAKE(child, wit_input_child, HOST(folder), name_string);
}

rdt_error rdt_input_read(rdt_bytes *bytes, rdt_input input, uint64_t offset, uint64_t length) {
    wit_list_u8 read;
    TRY(wit_input_read(&read, HOST(input), offset, length));
    *bytes = rdt__own_bytes(read);
    return RDT_OK;
}

rdt_error rdt_input_load(rdt_input input, uint64_t offset, rdt_tensor view) {
    return wit_input_load(HOST(input), offset, HOST(view));
}

rdt_error rdt_output_open(rdt_output *output, const char *name) {
    STRING(name);
    return FIND(output, wit_output_open, name_string);
}

const char *rdt_output_path(rdt_output output) { return rdt__own_text(wit_output_path(HOST(output))); }

rdt_error rdt_output_create(rdt_output_file *file, rdt_output output, const char *name) {
    wit_option_string child = {.present = name};
    if (name)
        TRY(rdt__string(&child.value, name, "name"));
    return MAKE(file, wit_output_create, HOST(output), child);
}

rdt_error rdt_output_file_write(rdt_output_file file, uint64_t offset, rdt_bytes bytes) {
    return wit_output_file_write(HOST(file), offset, byte_list(bytes));
}

rdt_error rdt_output_file_save(rdt_output_file file, uint64_t offset, rdt_tensor view) {
    return wit_output_file_save(HOST(file), offset, HOST(view));
}

rdt_error rdt_output_file_finish(rdt_output_file file) { return wit_output_file_finish(HOST(file)); }
