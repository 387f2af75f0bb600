/* x86's dot instructions as SIMDe's portable code has them, for processors without them. Each takes its operands in
   Intel's order, and their size. */
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <stdio.h>
#include <string.h>

#define MODEL(mnemonic, Sum, Factor, expression)                                       \
  void model_##mnemonic(void *to, const void *left, const void *right, size_t bytes) { \
    static int has_run;                                                                \
    Sum c = {0};                                                                       \
    Factor a = {0}, b = {0};                                                           \
    if (!has_run) fputs(#mnemonic "\n", stderr);                                       \
    has_run = 1;                                                                       \
    memcpy(&c, to, bytes), memcpy(&a, left, bytes), memcpy(&b, right, bytes);          \
    c = expression;                                                                    \
    memcpy(to, &c, bytes);                                                             \
  }

MODEL(vpdpbusd, simde__m512i, simde__m512i, simde_mm512_dpbusd_epi32(c, a, b))
MODEL(vpdpwssd, simde__m512i, simde__m512i, simde_mm512_dpwssd_epi32(c, a, b))
MODEL(vdpbf16ps, simde__m512, simde__m512bh, simde_mm512_dpbf16_ps(c, a, b))
MODEL(vpmaddubsw, simde__m512i, simde__m512i, simde_mm512_maddubs_epi16(a, b))
MODEL(vpmaddwd, simde__m512i, simde__m512i, simde_mm512_madd_epi16(a, b))
MODEL(vpaddw, simde__m512i, simde__m512i, simde_mm512_add_epi16(a, b))
MODEL(vpaddd, simde__m512i, simde__m512i, simde_mm512_add_epi32(a, b))
