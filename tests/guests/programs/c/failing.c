// Each way for a call to go wrong. The tests find a line by the comment at its end.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "programs.h"

typedef struct {
    rdt_tensor forgotten;
} Victim;

static rdt_error construct(Victim *self) { return rdt_zeros(&self->forgotten, "U8", RDT_SHAPE(8)); }

static rdt_error innermost(void) {
    rdt_tensor tensor;
    return rdt_zeros(&tensor, "F31", RDT_SHAPE(1)); // innermost
}

static int quotient(int dividend, int divisor) { return dividend / divisor; }

static int descend(volatile int depth) { return depth < 0 ? 0 : descend(depth + 1) + depth; }

static void check_even(size_t number) {
    assert(number % 2 == 0); // assert
}

static rdt_error go_wrong(Victim *self) {
    const char *how;
    RDT_TRY(rdt_parameters(&how));
    printf("about to fail");
    if (strcmp(how, "host") == 0)
        RDT_TRY(innermost());                 // outer
    RDT_REQUIRE(strcmp(how, "require") != 0); // require
    if (strcmp(how, "assert") == 0)
        check_even(strlen(how) + 1);
    if (strcmp(how, "abort") == 0)
        abort();
    if (strcmp(how, "exit") == 0)
        exit(3);
    if (strcmp(how, "divide") == 0)
        return rdt_return(quotient(*how, (int)strlen(how) - 6));
    if (strcmp(how, "recurse") == 0)
        return rdt_return(descend(0));
    if (strcmp(how, "unkept") == 0)
        return rdt_tensor_fill(self->forgotten, 1, 0); // unkept
    if (strcmp(how, "latin") == 0)
        return rdt_fail("odd", "caf\xe9");
    return -1;
}

static rdt_error greet(Victim *) { return rdt_return("alive"); }

RDT_ACTOR(Victim, construct, {"go_wrong", go_wrong}, {"greet", greet});

rdt_error failing(char **words) {
    rdt_actor victim;
    rdt_ref wrong, greeting;
    RDT_TRY(rdt_spawn_with(&victim, "Victim", rdt_list(), .name = "victim"));
    RDT_TRY(rdt_invoke(&wrong, victim, "go_wrong", words[0]));
    RDT_TRY(rdt_invoke(&greeting, victim, "greet"));
    RDT_TRY(rdt_result("afterwards", rdt_error_kind(rdt_get(NULL, greeting))));
    return rdt_get(NULL, wrong); // driver
}
