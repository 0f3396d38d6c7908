/* Each gadget as a function of its own, with fresh randomness. */
#include "gadgets.h"

void b2a_goubin(arithmetic *z, const boolean *x) {
    word gamma = random_word();
    *z = goubin_to_arithmetic(*x, gamma);
}

void a2b_goubin(boolean *z, const arithmetic *x) {
    word gamma = random_word();
    *z = goubin_to_boolean(*x, gamma);
}

void a2b_coron(boolean *z, const arithmetic *x) {
    word s = random_word(), t = random_word(), u = random_word();
    *z = coron_to_boolean(*x, s, t, u);
}

void add_goubin(boolean *z, const boolean *x, const boolean *y) {
    word gamma = random_word();
    *z = goubin_add(*x, *y, gamma);
}

void add_coron(boolean *z, const boolean *x, const boolean *y) {
    word t = random_word(), u = random_word();
    *z = coron_add(*x, *y, t, u);
}
