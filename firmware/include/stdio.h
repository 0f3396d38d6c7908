/* Declarations only, so that a file with a test driver in it still compiles. */
#ifndef LEAKSIM_STDIO_H
#define LEAKSIM_STDIO_H

#include <stddef.h>

#define EOF (-1)

typedef struct FILE FILE;
extern FILE *stdout, *stderr;

int printf(const char *format, ...);
int fprintf(FILE *stream, const char *format, ...);
int snprintf(char *to, size_t size, const char *format, ...);
int puts(const char *text);
int putchar(int character);
int fflush(FILE *stream);

#endif
