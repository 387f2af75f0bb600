"""The loop IR: structured statements on scalars, vectors and flat buffers, printed as they stand."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from aotxla.hlo import literal as hlo
from aotxla.hlo.index import Index, Sum, Variable, variables
from aotxla.hlo.internal import Action
from aotxla.hlo.origin import Origin
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import ElementType
from aotxla.loops.label import Label

Storage = Literal[
    "argument",
    "result",
    "constant",
    "workspace",
    "scratch",  # the part of the workspace that belongs to one worker
    "local",  # a C array
    "variable",  # a C scalar
    "reference",  # a C pointer to one of its targets
]


@dataclass(eq=False, slots=True)
class Block:
    level: int = 0  # how many blocks enclose it
    statements: list[Statement] = field(default_factory=list, repr=False)  # each would show this block again
    is_open: bool = True  # the builder is still inside it
    floor: int = 0  # nothing in it moves out to a lower level: that of the innermost kernel or branch
    load_floor: int = 0  # nor a load below this, where its memory may hold something else
    lane_level: int | None = None  # of the vector loop that it is in
    is_in_kernel: bool = False


@dataclass(eq=False, slots=True)
class Buffer:
    type: ElementType
    size: int
    storage: Storage
    name: str
    block: Block | None = None  # it holds nothing from one execution of this block to the next
    place: int = 0  # its number in the buffer table, or its offset in bytes
    literal: hlo.Literal | None = None  # a constant's
    targets: tuple[Buffer, ...] = ()  # a reference's, none of which is one itself

    @property
    def arrays(self) -> tuple[Buffer, ...]:
        """Those whose memory it may be."""
        return self.targets or (self,)

    @property
    def is_read_only(self) -> bool:
        return any(x.storage in ("argument", "constant") for x in self.arrays)

    @property
    def bytes(self) -> int:
        return self.size * self.type.bytes


class Pointer(NamedTuple):
    buffer: Buffer
    offset: Index = 0
    is_written: bool = False


@dataclass(eq=False, slots=True)
class Value:
    """A scalar or a vector, and the statement that defines it.

    `op` is an elementwise opcode, with its attributes as the detail; "constant", which needs no statement;
    "load" from a pointer; "parameter" of a function; or "index", "is_nonnegative" or "is_zero" of an index.

    Vectors are made by "splat" and "pack" of scalars and by "shuffle" of two vectors, and "lane" takes one
    apart. "gather" loads from a pointer plus a vector of offsets, "gather-run" from offsets that are often
    consecutive, and "load-clamped" from consecutive offsets, each moved into [0, last]. A pointer that reads
    or writes reals in a complex array counts reals.
    """

    type: ElementType
    op: str
    operands: tuple[Any, ...]
    detail: Any
    block: Block


@dataclass(eq=False, slots=True)
class Bind:
    """Defines a variable as an index or an integer value, clamped to its range unless `is_exact`."""

    variable: Variable
    source: Value | Sum
    is_exact: bool = False


@dataclass(eq=False, slots=True)
class Refer:
    """Defines a reference as an address. The ops of `ON_POINTERS` make addresses, which are opaque values."""

    reference: Buffer
    address: Value


# "first-free" is the first of `detail[0]` pointers that equals none of those that follow, or else the last.
ON_POINTERS = ("address", "differ", "first-free")


@dataclass(eq=False, slots=True)
class Store:
    pointer: Pointer
    value: Value


@dataclass(eq=False, slots=True)
class Scatter:
    """Stores the first `count` lanes of a vector, each at its own offset from the pointer."""

    pointer: Pointer
    offsets: Value
    value: Value
    count: int


@dataclass(eq=False, slots=True)
class For:
    variable: Variable
    start: Index
    limit: Index
    body: Block
    is_vector: bool = False  # its trips are independent and straight, and as many as the lanes of a vector
    rows: int = 0  # of a square block: the body may read ahead in this many trips, which end at the limit


@dataclass(eq=False, slots=True)
class Forms:
    """A kernel's statements twice: with vector types, and in plain C99 for a compiler that has none."""

    vector: Block
    plain: Block


@dataclass(eq=False, slots=True)
class While:
    header: Block  # computes the condition, each time round
    condition: Value
    body: Block


@dataclass(eq=False, slots=True)
class If:
    condition: Value
    then: Block
    otherwise: Block | None = None


@dataclass(eq=False, slots=True)
class Call:
    """Calls the function that a macro of templates/ defines."""

    macro: str
    arguments: Mapping[str, Hashable]  # for the macro
    operands: tuple[Pointer | Index, ...]  # for the function
    forks: bool | None = None  # whether it may, if it is a function that can


@dataclass(eq=False, slots=True)
class Effect:
    action: Action
    operands: tuple[Pointer, ...]
    shapes: tuple[Shape, ...]


class Partition(NamedTuple):
    """A kernel that runs [start, limit) of `total` items, so that threads can share them."""

    start: Variable
    limit: Variable
    total: Index


@dataclass(eq=False, slots=True)
class Kernel:
    """Statements that become a C function of their own, which takes whatever they use from outside."""

    kind: str
    label: Label
    body: Block
    work: int
    partition: Partition | None = None


@dataclass(eq=False, slots=True)
class Repeat:
    """The whole body of a kernel that is an earlier one again, with operands in place of what that takes."""

    original: Kernel
    parameters: tuple[Value | Variable | Buffer, ...]
    operands: tuple[Pointer | Value | Index, ...]


@dataclass(eq=False, slots=True)
class Part:
    """A stretch of a long compute function, made a function of its own with the same signature."""

    body: Block


@dataclass(eq=False, slots=True)
class Restore:
    """Defines a value again, in another function, from where it was saved."""

    value: Value
    pointer: Pointer


@dataclass(eq=False)
class Function:
    """A function of scalars, as an argument of a macro."""

    name: str
    parameters: tuple[Value, ...]
    body: Block
    result: Value
    origin: Origin | None


Statement = (
    Value
    | Bind
    | Refer
    | Store
    | Scatter
    | For
    | Forms
    | While
    | If
    | Call
    | Effect
    | Kernel
    | Repeat
    | Part
    | Restore
)
Operand = Value | Variable | Pointer


def comparing(direction: str) -> tuple[tuple[str, Any], ...]:
    """The detail of a "compare"."""
    return (("direction", direction), ("type", None))


# Every pass asks these of every statement, and a table answers several times sooner than a `match`.
_BLOCKS: dict[type, Callable[[Any], tuple[Block, ...]]] = {
    For: lambda x: (x.body,),
    Kernel: lambda x: (x.body,),
    Part: lambda x: (x.body,),
    Forms: attrgetter("vector", "plain"),
    While: attrgetter("header", "body"),
    If: lambda x: (x.then, x.otherwise) if x.otherwise else (x.then,),
}
_DEFINED: dict[type, Callable[[Any], tuple[Value | Variable | Buffer, ...]]] = {
    Value: lambda x: (x,),
    Restore: lambda x: (x.value,),
    Refer: lambda x: (x.reference,),
    Bind: lambda x: (x.variable,),
    For: lambda x: (x.variable,),
    Kernel: lambda x: x.partition[:2] if x.partition else (),
}
_PARTS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    Value: attrgetter("operands"),
    Call: attrgetter("operands"),
    Repeat: attrgetter("operands"),
    Effect: attrgetter("operands"),
    Store: attrgetter("pointer", "value"),
    Scatter: attrgetter("pointer", "offsets", "value"),
    Restore: lambda x: (x.pointer,),
    Bind: lambda x: (x.source,),
    Refer: lambda x: (x.address,),
    For: attrgetter("start", "limit"),
    While: lambda x: (x.condition,),
    If: lambda x: (x.condition,),
    Kernel: lambda x: (x.partition.total,) if x.partition and isinstance(x.partition.total, Sum) else (),
}


def blocks(statement: Statement) -> tuple[Block, ...]:
    kind = type(statement)
    return _BLOCKS[kind](statement) if kind in _BLOCKS else ()


def walk(block: Block) -> Iterator[Statement]:
    """Every statement of a block and of those inside it, in order."""
    for statement in block.statements:
        yield statement
        if type(statement) is not Value:
            for inner in blocks(statement):
                yield from walk(inner)


def defined(statement: Statement) -> tuple[Value | Variable | Buffer, ...]:
    kind = type(statement)
    return _DEFINED[kind](statement) if kind in _DEFINED else ()


def operands(statement: Statement) -> list[Operand]:
    """What the statement itself uses, apart from constants and the statements inside it."""
    used: list[Operand] = []
    for part in parts(statement):
        if type(part) is Value:
            if part.op != "constant":
                used.append(part)
        elif type(part) is Pointer:
            used += [part, *variables(part.offset)]
        else:
            used += variables(part)
    return used


def parts(statement: Statement) -> tuple[Any, ...]:
    """The values, pointers and indices that are written in the statement."""
    kind = type(statement)
    return _PARTS[kind](statement) if kind in _PARTS else ()
