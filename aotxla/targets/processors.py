"""What the compiler knows of a processor. It only tunes the sources: they are right for any."""

from __future__ import annotations

from dataclasses import dataclass

from aotxla.hlo.types import ElementType


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int  # 0 for a processor without vectors
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    native: bool = False  # this machine: the C compiler may use all that it has

    @property
    def multiplies_pairs(self) -> bool:
        """Whether one instruction multiplies pairs of 16-bit integers, and adds each pair's products."""
        return self.name in ("avx512", "avx2", "sse2")

    def lanes(self, type: ElementType) -> int:
        return max(1, self.vector_bytes // type.bytes)


AVX512 = Target("avx512", vector_bytes=64, vector_registers=32, l1_bytes=32 << 10, l2_bytes=1 << 20)
AVX2 = Target("avx2", vector_bytes=32, vector_registers=16, l1_bytes=32 << 10, l2_bytes=512 << 10)
SSE2 = Target("sse2", vector_bytes=16, vector_registers=16, l1_bytes=32 << 10, l2_bytes=256 << 10)
NEON = Target("neon", vector_bytes=16, vector_registers=32, l1_bytes=32 << 10, l2_bytes=512 << 10)
PLAIN = Target("plain", vector_bytes=0, vector_registers=16, l1_bytes=16 << 10, l2_bytes=64 << 10)
TARGETS = {target.name: target for target in (AVX512, AVX2, SSE2, NEON, PLAIN)}
