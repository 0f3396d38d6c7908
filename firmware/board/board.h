/* What the server, a board's own file and the generated code expect of each other. */
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

/* ChipWhisperer's usual target clock and baud rate. Both scale together. */
#define CLOCKS_PER_BIT (7372800 / 230400)

/* The store that makes one edge of the trigger. */
struct edge {
    volatile uint32_t *address;
    uint32_t value;
};

/* Bytes of memory. A list of these ends with one of size 0. */
struct span {
    uint8_t *address;
    uint32_t size;
};

/* Words to restore, from `source` or to zero. A list of these ends with one of no words. */
struct fill {
    uint32_t *address;
    uint32_t words;
    const uint32_t *source;
};

/* From a board's file. */
uint8_t leaksim_receive(void);
void leaksim_send(const uint8_t *data, uint32_t size);

/* From the server. */
extern struct edge leaksim_trigger[2]; /* rising, falling */
_Noreturn void leaksim_serve(struct edge rising, struct edge falling);

/* Generated for each scenario. */
extern const uint8_t leaksim_identity[16];
extern const struct span leaksim_inputs[], leaksim_outputs[];
extern const struct fill leaksim_fills[];
extern uint32_t leaksim_stack[];
void leaksim_run(void);
