"""The steps of `dialects.Arm` for the Cortex-M0, which loads and stores only r0 to r7.

In the driver r7 and lr trade places: r7 is the scratch register, and lr keeps what belongs in r7.
"""

from __future__ import annotations

from collections.abc import Collection

from leaksim.hil.board.plan import SAVED_SP_SYMBOL, ZERO_SYMBOL, Source
from leaksim.simulate.harness.calls import Loaded, Sum
from leaksim.target.lift import registers
from leaksim.target.lift.ir import Reg

_HIGH = range(8, 12)


class Thumb1:
    preamble = (".syntax unified", ".thumb")
    detour_bytes = 6

    def enter(self) -> list[str]:
        saves = ["push {r3-r7, lr}", *(f"mov r{n - 8}, r{n}" for n in _HIGH), "push {r0-r3}"]
        return [*saves, *set_literal(SAVED_SP_SYMBOL), "mov r0, sp", "str r0, [r7]"]

    def leave(self) -> list[str]:
        loads = ["pop {r0-r3}", *(f"mov r{n}, r{n - 8}" for n in _HIGH), "pop {r3-r7, pc}"]
        return [*set_literal(SAVED_SP_SYMBOL), "ldr r7, [r7]", *self.point(), *loads]

    def evaluate(self, register: int, source: Source) -> list[str]:
        """It goes through link. A sum also changes r12, which is dead at a call."""
        link = registers.ARM_LR
        if register != link:
            return [*self.evaluate(link, source), *self.write(register)]
        match source:
            case Loaded(address, size):
                width = {1: "b", 2: "h", 4: ""}[size]
                return [*self.evaluate(link, address), f"ldr{width} r7, [r7]"]
            case Sum(base, offset):
                added = [
                    "mov ip, r6",
                    *set_literal(f"{offset:#x}", "r6"),
                    "add r7, r6",
                    "mov r6, ip",
                    "mov ip, r7",
                ]
                return [*self.evaluate(link, base), *added]
            case Reg(registers.FLAGS):
                return ["mrs r7, apsr"]
            case Reg(number):
                return [f"mov r7, {_name(number)}"]
        return set_literal(f"{source:#x}")

    def write(self, register: int) -> list[str]:
        return ["msr apsr_nzcvq, r7" if register == registers.FLAGS else f"mov {_name(register)}, r7"]

    def point(self) -> list[str]:
        return ["mov sp, r7"]

    def store(self) -> list[str]:
        return ["str r7, [sp]"]

    def call(self, target: int) -> list[str]:
        """The sum passes constants over the buses, between the function's last value and r7."""
        jump = ["mov r7, lr", "mov lr, sp", f"bl {callee_symbol(target)}"]
        return [*jump, "mov lr, sp", "add lr, sp", "mov lr, r7", "mov r7, sp"]

    def edge(self, symbol: str) -> list[str]:
        return [
            *set_literal(symbol),
            "ldr r7, [r7]",
            *self.point(),
            *set_literal(symbol),
            "ldr r7, [r7, #4]",
            *self.store(),
        ]

    def flush(self) -> list[str]:
        return [*set_literal(ZERO_SYMBOL), *self.point(), "ldr r7, [sp]", *self.store(), "add r7, r7"]

    def flush_vectors(self, busy: Collection[int]) -> list[str]:
        return []

    def clear(self) -> list[str]:
        return [line for register in (*range(13), registers.FLAGS) for line in self.write(register)]

    def detour(self, label: str) -> list[str]:
        return ["push {lr}", f"bl {label}"]

    def arrive(self) -> list[str]:
        return ["push {r7}", "ldr r7, [sp, #4]", "mov lr, r7", "pop {r7}", "add sp, #4"]

    def edge_in_passing(self, symbol: str) -> list[str]:
        """A copy of lr goes between the two registers that are borrowed, as they may hold two shares."""
        saves = ["push {lr}", "push {r6}", "push {lr}", "push {r7}"]
        edge = [*set_literal(symbol), "ldr r6, [r7, #4]", "ldr r7, [r7]", "str r6, [r7]"]
        return [*saves, *edge, "pop {r7}", "pop {r6}", "pop {r6}", "add sp, #4"]

    def resume(self, label: str, site: int, address: int) -> list[str]:
        return [
            "push {lr}",
            "push {r7}",
            *set_literal(f"{address | 1:#x}"),
            "str r7, [sp, #4]",
            "pop {r7, pc}",
        ]


def callee_symbol(target: int) -> str:
    """The linker script defines it, as the assembler takes no number for a branch."""
    return f"leaksim_callee_{target:x}"


def set_literal(value: str, name: str = "r7") -> list[str]:
    return [f"ldr {name}, 1f", "b 2f", ".balign 4", "1:", f".long {value}", "2:"]


def _name(register: int) -> str:
    return "lr" if register == 7 else f"r{register}"
