/* The permutation once more, shuffled alike but in one share, for the middle of the levelled cipher. */
#undef SHARES
#define SHARES 1
#define PERMUTE ascon_permute_unmasked
#include "permutation.S"
