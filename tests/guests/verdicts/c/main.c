// Two actors report as the arguments say, and then the driver writes `--output out`, if there is one.
#include <rdt.h>
#include <string.h>

typedef struct {
    int unused;
} Reporter;

static rdt_error set(Reporter *) {
    int value;
    RDT_TRY(rdt_parameters(&value));
    return rdt_result("answer", value);
}

static rdt_error measure(Reporter *) {
    const char *unit;
    RDT_TRY(rdt_parameters(&unit));
    return rdt_observe("step", unit, 1);
}

RDT_ACTOR(Reporter, NULL, {"set", set}, {"measure", measure});

// `a1` has actor a set the result to 1, and `bms` has b measure in ms. With `seed` or `clock`, that is a result.
static rdt_error obey(const char *word, rdt_actor a, rdt_actor b) {
    rdt_ref done;
    rdt_actor actor = word[0] == 'a' ? a : b;
    if (strcmp(word, "seed") == 0) {
        return rdt_result("seed", rdt_seed());
    } else if (strcmp(word, "clock") == 0) {
        return rdt_result("clock", rdt_now());
    } else if (word[1] >= '0' && word[1] <= '9') {
        RDT_TRY(rdt_invoke(&done, actor, "set", word[1] - '0'));
    } else {
        RDT_TRY(rdt_invoke(&done, actor, "measure", word + 1));
    }
    return rdt_get(NULL, done);
}

int main(int argc, char **argv) {
    rdt_actor a, b;
    RDT_TRY(rdt_start_workers(NULL, 2));
    RDT_TRY(rdt_spawn_with(&a, "Reporter", rdt_list(), .name = "a"));
    RDT_TRY(rdt_spawn_with(&b, "Reporter", rdt_list(), .name = "b"));
    for (int i = 1; i < argc; i++) {
        RDT_TRY(obey(argv[i], a, b));
    }

    rdt_output output;
    rdt_output_file file;
    RDT_TRY(rdt_output_open(&output, "out"));
    if (!output.id) {
        return RDT_OK;
    }
    RDT_TRY(rdt_output_create(&file, output, NULL));
    return rdt_output_file_finish(file);
}
