/* Linked in when firmware calls one of these and does not define it. Each is weak, so the firmware's own wins.
 * They move one byte at a time. A board's C library may move words, and then leaks differently. */
#include <stdint.h>
#include <string.h>

#define WEAK __attribute__((weak))

WEAK void *memcpy(void *to, const void *from, size_t size) {
    unsigned char *out = to;
    const unsigned char *in = from;
    while (size--) *out++ = *in++;
    return to;
}

WEAK void *memmove(void *to, const void *from, size_t size) {
    unsigned char *out = to;
    const unsigned char *in = from;
    if ((uintptr_t)out < (uintptr_t)in) {
        while (size--) *out++ = *in++;
    } else {
        while (size--) out[size] = in[size];
    }
    return to;
}

WEAK void *memset(void *to, int value, size_t size) {
    unsigned char *out = to;
    while (size--) *out++ = (unsigned char)value;
    return to;
}

WEAK int memcmp(const void *left, const void *right, size_t size) {
    for (const unsigned char *a = left, *b = right; size--; a++, b++) {
        if (*a != *b) return *a - *b;
    }
    return 0;
}

/* Clang calls this for a memcmp that is only compared with zero. */
WEAK int bcmp(const void *left, const void *right, size_t size) { return memcmp(left, right, size); }

WEAK void *memchr(const void *bytes, int value, size_t size) {
    for (const unsigned char *at = bytes; size--; at++) {
        if (*at == (unsigned char)value) return (void *)at;
    }
    return NULL;
}

WEAK size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}

WEAK int strncmp(const char *left, const char *right, size_t size) {
    for (; size--; left++, right++) {
        if (*left != *right || !*left) return (unsigned char)*left - (unsigned char)*right;
    }
    return 0;
}

WEAK int strcmp(const char *left, const char *right) { return strncmp(left, right, SIZE_MAX); }

WEAK char *strcpy(char *to, const char *from) { return memcpy(to, from, strlen(from) + 1); }

#ifdef __ARM_EABI__
/* The run-time ABI's names. The suffix promises an alignment, and memset takes its size first. */
#define AEABI(suffix)                                                                                        \
    WEAK void __aeabi_memcpy##suffix(void *to, const void *from, size_t size) { memcpy(to, from, size); }    \
    WEAK void __aeabi_memmove##suffix(void *to, const void *from, size_t size) { memmove(to, from, size); }  \
    WEAK void __aeabi_memset##suffix(void *to, size_t size, int value) { memset(to, value, size); }          \
    WEAK void __aeabi_memclr##suffix(void *to, size_t size) { memset(to, 0, size); }
AEABI()
AEABI(4)
AEABI(8)
#endif
