// Moves a tensor from one worker to another, and reports its checksum.
#include <rdt.h>

// Each actor has one of these for its state.
typedef struct {
    uint64_t seed;
} Node;

static rdt_error construct(Node *self) { return rdt_parameters(&self->seed); }

static rdt_error make(Node *self) {
    uint64_t bytes;
    rdt_tensor tensor;
    RDT_TRY(rdt_parameters(&bytes));
    RDT_TRY(rdt_zeros(&tensor, "U8", RDT_SHAPE(bytes)));
    RDT_TRY(rdt_tensor_fill(tensor, self->seed, 0));
    return rdt_return(tensor);
}

static rdt_error sum(Node *) {
    rdt_tensor tensor;
    rdt_checksum checksum;
    RDT_TRY(rdt_parameters(&tensor));
    RDT_TRY(rdt_tensor_checksum(&checksum, tensor));
    return rdt_return(checksum);
}

RDT_ACTOR(Node, construct, {"make", make}, {"sum", sum});

int main(void) {
    rdt_actor sender, receiver;
    RDT_TRY(rdt_start_workers(NULL, 2));
    RDT_TRY(rdt_spawn(&sender, "Node", 7));
    RDT_TRY(rdt_spawn(&receiver, "Node", 0));

    // Passing the ref moves the tensor between the workers. Its bytes never reach the driver.
    rdt_ref made, summed;
    rdt_checksum checksum;
    RDT_TRY(rdt_invoke(&made, sender, "make", 1 << 20));
    RDT_TRY(rdt_invoke(&summed, receiver, "sum", made));
    RDT_TRY(rdt_get(&checksum, summed));
    return rdt_result("checksum", checksum);
}
