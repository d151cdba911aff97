// The commonest opcodes, each compiled into its own loop over the lanes. The arithmetic is the
// same `compute` that serves every other opcode, so this list changes speed and nothing else.
#include "scalar.h"

#define ONE(text)                                                                      \
  {decode(text), [](u64* __restrict d, const Lanes& a, const Lanes& b, const Lanes& c) \
                     __attribute__((flatten)) {                                        \
                       static constexpr Opcode code = decode(text);                    \
                       for (u64 l = 0, carry = 0; l < 32; l++)                         \
                         d[l] = compute(code, a[l], b[l], c[l], 0, &carry);            \
                     }},
#define BITS(op) ONE(op ".b32") ONE(op ".b64")
#define SIGNED(op) ONE(op ".s32") ONE(op ".s64")
#define INTEGER(op) SIGNED(op) ONE(op ".u32") ONE(op ".u64")
#define REAL(op) ONE(op ".f32") ONE(op ".ftz.f32") ONE(op ".f64")
#define ORDERED(op) INTEGER(op) REAL(op)

Compiled find_compiled(const Opcode& wanted) {
  static const std::pair<Opcode, Compiled> table[] = {
      SIGNED("add") SIGNED("sub") SIGNED("mul.lo") SIGNED("mad.lo") SIGNED("neg") INTEGER("shr")
          BITS("shl") BITS("and") BITS("or") BITS("xor") BITS("not") ONE("and.pred") ONE("or.pred")
              ONE("not.pred") ONE("mul.wide.s32") ONE("mul.wide.u32") ONE("mad.wide.s32")
                  ONE("mad.wide.u32") ONE("mul.hi.u32") ONE("div.u32") ONE("div.s32") ONE("rem.u32")
                      ONE("rem.s32") REAL("add") REAL("sub") REAL("mul") REAL("div") REAL("fma")
                          REAL("neg") REAL("abs") REAL("sqrt") REAL("rcp") ONE("fma.rm.f32") ONE(
                              "fma.rm.ftz.f32") ONE("ex2.ftz.f32") ORDERED("min") ORDERED("max")
                              ORDERED("setp.eq") ORDERED("setp.ne") ORDERED("setp.lt") ORDERED(
                                  "setp.le") ORDERED("setp.gt") ORDERED("setp.ge") BITS("setp.eq")
                                  BITS("setp.ne") REAL("setp.neu") REAL("setp.ltu") REAL("setp.leu")
                                      REAL("setp.gtu") REAL("setp.geu") ONE("cvt.u64.u32")
                                          ONE("cvt.s64.s32") ONE("cvt.u32.u64") ONE("cvt.f32.s32")
                                              ONE("cvt.f32.f16") ONE("cvt.f32.bf16")
                                                  ONE("cvt.sat.f32.f32") ONE("cvt.ftz.sat.f32.f32")
                                                      ONE("cvt.ftz.f64.f32") ONE("cvt.ftz.f32.f64")
                                                          ONE("cvta.to.global.u64") ONE("mov")
                                                              ONE("selp")};
  auto same = [](Type a, Type b) {
    return a.kind == b.kind && a.bits == b.bits && a.pair == b.pair;
  };
  for (auto& [code, loop] : table) {
    bool typed = code.type.bits;  // mov and selp are alike for every type
    if (code.op == wanted.op && code.mods == wanted.mods &&
        (!typed || (same(code.type, wanted.type) && same(code.source, wanted.source))))
      return loop;
  }
  return nullptr;
}
