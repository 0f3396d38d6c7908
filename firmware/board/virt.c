/* QEMU's RISC-V machine `virt`, which has a 16550 UART and no pin for a trigger. */
#include "board.h"
#include "riscv.h"

#define UART ((volatile uint8_t *)0x10000000)
#define PLIC 0x0C000000
#define PLIC_CLAIM REGISTER(PLIC + 0x200004)

enum { DATA = 0, INTERRUPTS = 1, STATUS = 5 };
enum { RECEIVED = 1 << 0, CAN_SEND = 1 << 5, UART_INTERRUPT = 10, EXTERNAL_INTERRUPTS = 1 << 11 };

static uint32_t trigger;

uint8_t leaksim_receive(void)
{
    /* Sleeping spares the host's processor. The interrupt is masked, so it only wakes the core. */
    while (!(UART[STATUS] & RECEIVED)) {
        __asm__ volatile("wfi");
        PLIC_CLAIM = PLIC_CLAIM;
    }
    return UART[DATA];
}

void leaksim_send(const uint8_t *data, uint32_t size)
{
    while (size--) {
        while (!(UART[STATUS] & CAN_SEND)) {}
        UART[DATA] = *data++;
    }
}

_Noreturn void leaksim_main(void)
{
    REGISTER(PLIC + 4 * UART_INTERRUPT) = 1;
    REGISTER(PLIC + 0x2000) = 1 << UART_INTERRUPT;
    UART[INTERRUPTS] = RECEIVED;
    __asm__ volatile("csrw mie, %0" : : "r"(EXTERNAL_INTERRUPTS));
    leaksim_serve((struct edge){&trigger, 1}, (struct edge){&trigger, 0});
}
