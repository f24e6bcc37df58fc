// Loads `--input model`, sends it twice, the second time in place, and saves what arrived as `--output copy`.
#include "programs.h"

typedef struct {
    rdt_value weights;
} Replica;

static rdt_error publish(Replica *) {
    rdt_value weights;
    RDT_TRY(rdt_load_safetensors(&weights, "model"));
    return rdt_return(weights);
}

static rdt_error follow(Replica *self) {
    rdt_ref version;
    rdt_value arrived;
    RDT_TRY(rdt_parameters(&version));
    for (size_t i = 0; i < self->weights.count; i++)
        RDT_TRY(rdt_tensor_fill(self->weights.entries[i].value.tensor, 1, 0));
    RDT_TRY(rdt_get(&arrived, version, .into = self->weights));
    rdt_drop(self->weights);
    self->weights = rdt_keep(arrived);
    return RDT_OK;
}

static rdt_error save(Replica *self) {
    rdt_output output;
    rdt_output_file file;
    RDT_TRY(rdt_output_open(&output, "copy"));
    RDT_REQUIRE(output.id);
    RDT_TRY(rdt_output_create(&file, output, NULL));
    return rdt_save_safetensors(file, self->weights, rdt_map("by", "C"));
}

RDT_ACTOR(Replica, NULL, {"publish", publish}, {"follow", follow}, {"save", save});

rdt_error model(char **) {
    rdt_actor trainer, rollout;
    rdt_ref version;
    RDT_TRY(rdt_start_workers(NULL, 2));
    RDT_TRY(rdt_spawn(&trainer, "Replica"));
    RDT_TRY(rdt_spawn(&rollout, "Replica"));
    RDT_TRY(rdt_invoke(&version, trainer, "publish"));
    CALL(NULL, rollout, "follow", rdt_unfetched(version));
    CALL(NULL, rollout, "follow", rdt_unfetched(version));
    CALL(NULL, rollout, "save");
    return RDT_OK;
}
