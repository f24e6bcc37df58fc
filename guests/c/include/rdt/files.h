/// The files named by `--input` and `--output`. A workload can reach no others, so `fopen` always fails.
#pragma once

#include "values.h"

/// The input given as `--input name=PATH`, or an empty handle.
rdt_error rdt_input_open(rdt_input *input, const char *name);

/// The path as the user gave it, for messages.
const char *rdt_input_path(rdt_input input);
bool rdt_input_is_folder(rdt_input input);

/// The length of a file in bytes, or 0 for a folder.
uint64_t rdt_input_size(rdt_input input);

/// A sorted list of the names in a folder.
rdt_error rdt_input_entries(rdt_value *names, rdt_input folder);

/// What a folder holds under a relative path without `..`.
rdt_error rdt_input_child(rdt_input *child, rdt_input folder, const char *name);

/// `length` bytes from `offset`, or fewer where the file ends first. A zero byte follows them, so text can be parsed.
rdt_error rdt_input_read(rdt_bytes *bytes, rdt_input input, uint64_t offset, uint64_t length);

/// Reads a view's logical bytes from `offset` without passing them through the guest, and waits for them.
rdt_error rdt_input_load(rdt_input input, uint64_t offset, rdt_tensor view);

/// The output given as `--output name=PATH`, or an empty handle. Finished files appear there when the run has passed.
rdt_error rdt_output_open(rdt_output *output, const char *name);

/// The path as the user gave it, for messages.
const char *rdt_output_path(rdt_output output);

/// Starts a file: the output itself if `name` is NULL, and otherwise one under that relative path in it.
rdt_error rdt_output_create(rdt_output_file *file, rdt_output output, const char *name);

rdt_error rdt_output_file_write(rdt_output_file file, uint64_t offset, rdt_bytes bytes);

/// Writes a view's logical bytes at `offset` without passing them through the guest, and waits for them.
rdt_error rdt_output_file_save(rdt_output_file file, uint64_t offset, rdt_tensor view);

/// Declares the file whole.
rdt_error rdt_output_file_finish(rdt_output_file file);

/// Opens a `.safetensors` file, an index file with its shards beside it, or a folder that holds one model.
rdt_error rdt_model_open(rdt_model *model, rdt_input source);

/// A list, sorted by name, with a map of the "name", "dtype" and "shape" of each tensor.
rdt_value rdt_model_entries(rdt_model model);

/// A map of the headers' free-form `__metadata__`.
rdt_value rdt_model_metadata(rdt_model model);

/// Fills a view of the same dtype with the named tensor's bytes, from `offset` bytes into it, and waits for them.
rdt_error rdt_model_load(rdt_model model, const char *name, uint64_t offset, rdt_tensor view);

/// The arguments of rdt_model_load.
typedef struct {
    const char *name;
    uint64_t offset;
    rdt_tensor view;
} rdt_load;

/// Does `count` loads, with one wait for them all.
rdt_error rdt_model_load_each(rdt_model model, const rdt_load *loads, size_t count);

/// Loads the whole model given as `--input name=PATH` into device memory, as a map from names to tensors.
/// Without that input, it is a "usage" error.
rdt_error rdt_load_safetensors(rdt_value *tensors, const char *name);

/// Writes a map from names to tensors, with a map of strings as its metadata, and finishes the file.
rdt_error rdt_save_safetensors(rdt_output_file file, rdt_value tensors, rdt_value metadata);
