/* The build parameters of Ascon-128 v1.2, masked and shuffled after Mainka and Papagiannopoulos,
 * "Combined Masking and Shuffling for Side-Channel Secure Ascon on RISC-V".
 */
#ifndef CONFIG_H
#define CONFIG_H

#if !defined(SHARES) || SHARES < 1 || SHARES > 8
#error "define SHARES as a number from 1 to 8"
#endif

/* What runs in a random order. */
#define NOTHING 1
#define TUPLES 2           /* five masked operations, each with all its shares */
#define LIKE_SHARES 3      /* the same share of five operations, for each half of the words in turn */
#define EVERYTHING_LIGHT 4 /* the same share of five operations, both halves together */

#ifndef SHUFFLE
#define SHUFFLE NOTHING
#elif SHUFFLE < NOTHING || SHUFFLE > EVERYTHING_LIGHT
#error "define SHUFFLE as NOTHING, TUPLES, LIKE_SHARES or EVERYTHING_LIGHT"
#endif

/* With LEVELLED = 1, only initialisation and finalisation are masked. */
#ifndef LEVELLED
#define LEVELLED 0
#endif

/* Anything else is no longer Ascon-128, but makes for shorter traces. */
#ifndef KEYED_ROUNDS
#define KEYED_ROUNDS 12
#endif
#ifndef DATA_ROUNDS
#define DATA_ROUNDS 6
#endif

/* A generator's registers, each read of which gives a fresh word. The two offsets may be equal. */
#ifndef GENERATOR
#define GENERATOR 0x40000000
#endif
#ifndef MASK_OFFSET
#define MASK_OFFSET 0
#endif
#ifndef ORDER_OFFSET
#define ORDER_OFFSET 4
#endif

#endif
