/* Declarations only: firmware that calls one of these defines it, or its scenario stubs it. */
#ifndef LEAKSIM_STDLIB_H
#define LEAKSIM_STDLIB_H

#include <stddef.h>

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 0x7fffffff

int rand(void);
void srand(unsigned seed);
int abs(int value);
void *malloc(size_t size);
void *calloc(size_t count, size_t size);
void free(void *block);
void abort(void) __attribute__((noreturn));
void exit(int status) __attribute__((noreturn));

#endif
