"""Says whose leakage model a core borrows."""

from __future__ import annotations

from leaksim.simulate.execute.simulator import Simulator
from leaksim.target.lift.ir import Kind

_UNMODELLED = {"a", "zbc", "zbkc", "zbkx", "zcb", "zcmp", "zicond", "zknd", "zkne", "zknh", "zkr"}


def borrowed_model(simulator: Simulator) -> str | None:
    """None if the core has a model of its own. On RISC-V that depends on the instructions that have run."""
    core, used = simulator.harness.setup.image.core, simulator.model.name
    extensions = (
        "" if core.is_arm else ", ".join(sorted(map(str.capitalize, _extensions(simulator) & _UNMODELLED)))
    )
    if core.model == core.name and not extensions:
        return None
    name = f"{core.name} with {extensions}" if extensions else core.name
    lack = f"{name} has no leakage model of its own"
    if used == core.model:
        return f"{lack}, and borrows that of {used}. The part may leak elsewhere."
    return f"{lack}. It borrows that of {core.model} by default, and this run chose {used}."


def _extensions(simulator: Simulator) -> set[str]:
    # Late, as Arm code never needs them.
    from leaksim.target.lift.riscv.csrs import SEED
    from leaksim.target.lift.riscv.decoder import decode_compressed, decode_wide

    found = set()
    for address, (code, _) in list(simulator.program.requests.items()):
        instruction = simulator.program.bound[address].instruction
        if instruction.emulated and instruction.kind is not Kind.HARNESS:
            decode = decode_wide if instruction.size == 4 else decode_compressed
            if decoded := decode(int.from_bytes(code[: instruction.size], "little")):
                found.add(
                    "zkr" if (decoded.extension, decoded.immediate) == ("zicsr", SEED) else decoded.extension
                )
    return found
