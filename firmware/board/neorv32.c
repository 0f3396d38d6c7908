/* The NEORV32 that ChipWhisperer loads into an iCE40: UART0, and the trigger on GPIO 1. Addresses and bits are
 * those of the headers that ChipWhisperer ships for that bitstream. Later versions of the core moved them. */
#include "board.h"
#include "riscv.h"

#define UART_CONTROL REGISTER(0xFFFFFFA0)
#define UART_DATA REGISTER(0xFFFFFFA4)
#define GPIO_OUT REGISTER(0xFFFFFFC8)

enum { SENDER_FULL = 1 << 18, UART_ON = 1 << 28, TRIGGER = 1 << 1 };

uint8_t leaksim_receive(void)
{
    uint32_t data;
    while (!((data = UART_DATA) >> 31)) {}
    return (uint8_t)data;
}

void leaksim_send(const uint8_t *data, uint32_t size)
{
    while (size--) {
        while (UART_CONTROL & SENDER_FULL) {}
        UART_DATA = *data++;
    }
}

_Noreturn void leaksim_main(void)
{
    UART_CONTROL = 0;
    UART_CONTROL = UART_ON | (CLOCKS_PER_BIT / 2 - 1); /* the smallest prescaler halves the clock */
    leaksim_serve((struct edge){&GPIO_OUT, TRIGGER}, (struct edge){&GPIO_OUT, 0});
}
