"""A scenario as it was declared. Nothing here has seen the firmware yet.

`where` is the file and key that a record came from, for messages.
"""

from __future__ import annotations

import builtins
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TypeAlias

from leaksim.base.cores import Core

FORMAT = 1
MAX_DATA_BYTES = 1 << 20
"""For all shares of all inputs together, and again for the outputs."""
MAX_SHARES = 64
MAX_SNAPSHOT_BYTES = 4096
MAX_MEMORY_BYTES = 256 << 20
"""For stack, buffers and extra memory together."""
SEED_CSR = "seed-csr"
"""The name of that source of randomness."""
MAX_SOURCES = 32
MAX_INSTRUCTIONS = 2_000_000_000
DEFAULT_INSTRUCTIONS = 20_000_000
DEFAULT_STACK_BYTES = 256 << 10


class Role(StrEnum):
    SECRET = "secret"
    PUBLIC = "public"
    RANDOM = "random"


class CallMode(StrEnum):
    ONCE = "once"
    UNRECORDED = "unrecorded"
    RECORDED = "recorded"


@dataclass(frozen=True, slots=True)
class Pointer:
    """`name.shareN + offset`. Without a name, the offset is the address."""

    name: str | None
    offset: int | None
    share: int | None
    where: str


@dataclass(frozen=True, slots=True)
class Content:
    """`*pointer`: what it points to when the call is made."""

    pointer: Pointer


@dataclass(frozen=True, slots=True)
class Scalar:
    """An argument, or a member of a struct. A value of None leaves an argument's place to an input."""

    value: int | Pointer | Content | None
    size: int | None
    """In bytes, if the scenario says."""
    where: str


Field: TypeAlias = Scalar | bytes


@dataclass(frozen=True, slots=True)
class Call:
    entry: Pointer
    args: tuple[Scalar, ...]
    run: CallMode
    returns: str | None
    """A name by which later calls pass on the return value."""


@dataclass(frozen=True, slots=True)
class Sharing:
    """How shares combine, word by word."""

    additive: bool
    word: int
    """In bytes."""
    modulus: int
    """Words are below this. It is a power of two for Boolean shares."""
    signed: bool


@dataclass(frozen=True, slots=True)
class Step:
    """One part of a layout, such as `rotate-right u32 10`."""

    name: str
    widths: tuple[int, ...]
    """In bits."""
    numbers: tuple[int, ...]
    where: str


@dataclass(frozen=True, slots=True)
class Variable:
    """What inputs and outputs have in common."""

    name: str
    bytes: int
    shares: int
    sharing: Sharing
    layout: tuple[Step, ...]
    at: tuple[tuple[Pointer, ...], ...]
    """Groups of registers, or places in memory. Empty when leaksim allocates the memory."""
    listed: bool
    """Whether `at` is a list, in which a register's name wins over a symbol's."""
    where: str


@dataclass(frozen=True, slots=True)
class Input(Variable):
    role: Role
    value: builtins.bytes | None
    encode: str | None
    unused: tuple[range, ...] = ()
    """The bytes of a secret that the code need not read."""


@dataclass(frozen=True, slots=True)
class Output(Variable):
    released: bool
    decode: str | None
    stored: int | None
    """How many bytes `decode` gets from each place."""


@dataclass(frozen=True, slots=True)
class Snapshot(Variable):
    """Shared state that gives names to later values, each time that the instruction `when` is reached."""

    when: Pointer


@dataclass(frozen=True, slots=True)
class Vector:
    """A known answer."""

    inputs: Mapping[str, bytes]
    outputs: Mapping[str, bytes]


@dataclass(frozen=True, slots=True)
class Buffer:
    name: str
    size: int | None
    fields: tuple[Field, ...]
    where: str


@dataclass(frozen=True, slots=True)
class Global:
    at: Pointer
    fields: tuple[Field, ...]


@dataclass(frozen=True, slots=True)
class Memory:
    address: int
    size: int
    fill: int | None = None
    """Each byte's content. None gives zeros, which the firmware must not rely on."""


@dataclass(frozen=True, slots=True)
class Peripheral:
    """A memory-mapped register that reads as a constant, or as fresh randomness when the value is None."""

    address: int
    value: int | None
    where: str

    @property
    def name(self) -> str:
        return f"{self.address:#010x}"


@dataclass(frozen=True, slots=True)
class Draw:
    """A random number below a bound."""

    below: int
    store: int | None = None
    """An argument that, unless it is null, points to where the number is stored too."""


@dataclass(frozen=True, slots=True)
class Fill:
    """Random bytes go to where argument `pointer` points: `factor` times the product of some arguments."""

    pointer: int
    factor: int
    arguments: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Stub:
    name: str
    at: Pointer
    returns: tuple[int, ...] | Draw
    """The words of a constant, of which there may be none."""
    fill: Fill | None

    @property
    def is_random(self) -> bool:
        return self.fill is not None or isinstance(self.returns, Draw)


@dataclass(frozen=True, slots=True)
class Trigger:
    """A store to an address. Its bits under the mask must equal the value or, with no value, not be 0."""

    at: Pointer
    value: int | None
    mask: int | None


@dataclass(frozen=True, slots=True)
class Window:
    functions: tuple[Pointer, ...]
    starts: tuple[Pointer | Trigger, ...]
    stops: tuple[Pointer | Trigger, ...]


@dataclass(frozen=True, slots=True)
class Recipe:
    """The `[build]` table."""

    sources: tuple[Path, ...]
    flags: tuple[str, ...]
    defines: Mapping[str, str]
    include: tuple[Path, ...]
    compiler: tuple[str, ...] | None
    linker_script: Path | None
    folder: Path
    """Where relative paths in the flags and the compiler's command start."""


@dataclass(frozen=True, slots=True)
class Matrix:
    """Every combination is run. An empty axis keeps the scenario's own choice."""

    models: tuple[str | Path, ...] = ()
    compilers: tuple[tuple[str, ...], ...] = ()
    optimisations: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Waiver:
    """Accepts the findings that fit all that is not None."""

    reason: str
    function: str | None
    file: str | None
    line: int | None
    instruction: str | None
    components: tuple[str, ...] | None
    secrets: tuple[str, ...] | None
    order: int | None
    cause: str | None = None


@dataclass(frozen=True, slots=True)
class Scenario:
    name: str
    path: Path | None
    """None when flags alone describe it."""
    description: str
    firmware: Path | Recipe
    core: Core | None
    base: int | None
    model: str | Path | None
    components: Mapping[str, bool]
    order: int
    """The masking order that is claimed."""
    traces: int | None
    expect: Mapping[str, str]
    calls: tuple[Call, ...]
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    vectors: tuple[Vector, ...]
    buffers: tuple[Buffer, ...]
    globals: tuple[Global, ...]
    memory: tuple[Memory, ...]
    devices: tuple[Peripheral, ...]
    stubs: tuple[Stub, ...]
    window: Window | None
    python: Path | None
    reference: str | None
    stack: int
    instruction_limit: int
    matrix: Matrix = Matrix()
    waivers: tuple[Waiver, ...] = ()
    snapshots: tuple[Snapshot, ...] = ()
    takes_zeros: bool = True
    """False once the firmware has refused public inputs of zero."""
    reads_seed: bool = False
    """Whether the firmware has code that reads RISC-V's `seed` CSR. It is set once that is loaded."""

    @property
    def hooked(self) -> tuple[str, ...]:
        """The names of the stubs and devices that give randomness."""
        stubs = (stub.name for stub in self.stubs if stub.is_random)
        devices = (device.name for device in self.devices if device.value is None)
        return (*stubs, *devices, *[SEED_CSR] * self.reads_seed)
