// What each PTX arithmetic instruction computes for one lane. Registers hold raw bits.
#pragma once
#include <algorithm>
#include <cfenv>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "ptx.h"

inline u64 low_bits(u64 v, int n) { return n >= 64 ? v : v & ((1ull << n) - 1); }
inline u64 extend(u64 v, Type t) {
  return t.kind == 's' ? (i64)(v << (64 - t.bits)) >> (64 - t.bits) : low_bits(v, t.bits);
}
inline float flush(float f, bool ftz) {
  return ftz && std::fabs(f) < FLT_MIN ? std::copysign(0.0f, f) : f;
}
[[noreturn]] inline void unsupported() { throw Fault{801, "instruction is not simulated"}; }

// Where the other state spaces appear in the generic address space.
constexpr u64 kShared = 1ull << 40, kLocal = 2ull << 40, kParam = 3ull << 40, kWindow = 1ull << 32;
inline u64 window(const Opcode& in) {
  return in.has(m_shared) ? kShared : in.has(m_local) ? kLocal : in.has(m_param) ? kParam : 0;
}

inline float as_float(u32 bits) {
  float f;
  return memcpy(&f, &bits, 4), f;
}

inline float from_half(u32 bits, bool brain) {
  if (brain) return as_float(bits << 16);
  u32 e = bits >> 10 & 31, m = bits & 1023;
  float v = e ? as_float((e == 31 ? 255 : e + 112) << 23 | m << 13) : m * 0x1p-24f;
  return bits & 0x8000 ? -v : v;
}

inline u32 to_half(double v, bool brain) {
  int fraction = brain ? 7 : 10, bias = brain ? 127 : 15;
  u32 sign = std::signbit(v) << 15, infinity = (2 * bias + 1) << fraction;
  if (std::isnan(v)) return 0x7fff;
  if (v == 0 || std::isinf(v)) return sign | (v == 0 ? 0 : infinity);
  int e = std::max(std::ilogb(v), 1 - bias);
  u64 bits = ((u64)(e + bias - 1) << fraction) +
             (u64)std::fabs(std::nearbyint(std::ldexp(v, fraction - e)));
  if (bits < infinity) return sign | bits;
  bool rounds_outward =
      fegetround() == FE_TONEAREST || fegetround() == (sign ? FE_DOWNWARD : FE_UPWARD);
  return sign | (infinity - !rounds_outward);
}

inline double to_real(u64 v, Type t, bool ftz = false) {
  if (t.bits == 16) return from_half(v & 0xffff, t.kind == 'h');
  if (t.bits == 32) return flush(as_float(v), ftz);
  double d;
  memcpy(&d, &v, 8);
  return d;
}

inline u64 from_real(double d, Type t, bool ftz = false) {
  u64 v = 0;
  if (t.bits == 16) return to_half(d, t.kind == 'h');
  if (t.bits == 32) {
    float f = flush(d, ftz);
    u32 bits;
    memcpy(&bits, &f, 4);
    return std::isnan(f) ? 0x7fffffff : bits;
  }
  memcpy(&v, &d, 8);
  return v;
}

inline double clamp_result(const Opcode& in, double r) {
  if (in.has(m_sat)) return r > 0 ? std::min(r, 1.0) : 0;
  return in.has(m_relu) && r < 0 ? 0 : r;
}

inline u64 real_op(const Opcode& in, u64 x, u64 y, u64 z) {
  Type t = in.type;
  bool ftz = in.has(m_ftz);
  Type factor = in.source.bits ? in.source : t;  // add.f32.f16 and fma.f32.f16 mix precisions
  double a = to_real(x, factor, ftz), b = to_real(y, in.op == op_fma ? factor : t, ftz),
         c = to_real(z, t, ftz), r;
  switch (in.op) {
    case op_add: r = a + b; break;
    case op_sub: r = a - b; break;
    case op_mul: r = a * b; break;
    case op_div: r = a / b; break;
    case op_mad:
    case op_fma: r = t.bits == 32 ? std::fmaf(a, b, c) : std::fma(a, b, c); break;
    case op_abs: r = std::fabs(a); break;
    case op_neg: r = -a; break;
    case op_min:
    case op_max:
      if (in.has(m_NaN) && std::isunordered(a, b))
        r = NAN;
      else if (std::isunordered(a, b))
        r = std::isnan(a) ? b : a;
      else
        r = (a == b ? std::signbit(a) : a < b) == (in.op == op_min) ? a : b;
      break;
    case op_rcp: r = 1 / a; break;
    case op_sqrt: r = std::sqrt(a); break;
    case op_rsqrt: r = 1 / std::sqrt(a); break;
    case op_sin: r = std::sin(a); break;
    case op_cos: r = std::cos(a); break;
    case op_lg2: r = std::log2(a); break;
    case op_ex2: r = std::exp2(a); break;
    case op_tanh: r = std::tanh(a); break;
    case op_copysign: return low_bits(y, t.bits - 1) | (x & 1ull << (t.bits - 1));
    case op_testp:
      if (in.has(m_finite)) return std::isfinite(a);
      if (in.has(m_infinite)) return std::isinf(a);
      if (in.has(m_number) || in.has(m_notanumber)) return std::isnan(a) == in.has(m_notanumber);
      [[fallthrough]];
    default: unsupported();
  }
  return from_real(clamp_result(in, r), t, ftz);
}

inline u64 integer_op(const Opcode& in, u64 x, u64 y, u64 z, u64 w, u64* carry) {
  using u128 = unsigned __int128;
  Type t = in.type;
  int n = t.bits;
  bool is_signed = t.kind == 's';
  u64 a = extend(x, t), b = extend(y, t), r = 0;
  auto add = [&](u64 p, u64 q, u64 carry_in) {
    if (in.has(m_cc)) *carry = ((u128)low_bits(p, n) + low_bits(q, n) + carry_in) >> n;
    return p + q + carry_in;
  };
  switch (in.op) {
    case op_add:
    case op_addc: r = add(a, b, in.op == op_addc ? *carry : 0); break;
    case op_sub:
    case op_subc:
      r = add(a, ~b, in.op == op_subc ? !*carry : 1);
      if (in.has(m_cc)) *carry = !*carry;  // holds the borrow
      break;
    case op_mul:
    case op_mad:
    case op_madc: {
      if (in.has(m_wide)) return extend(a * b + (in.op == op_mad ? z : 0), {t.kind, 2 * n});
      r = !in.has(m_hi) ? a * b
                        : (is_signed ? (u128)((__int128)(i64)a * (i64)b) : (u128)a * b) >> n;
      if (in.op != op_mul) r = add(r, extend(z, t), in.op == op_madc ? *carry : 0);
      break;
    }
    case op_mul24:
      r = extend(x, {t.kind, 24}) * extend(y, {t.kind, 24}) >> (in.has(m_hi) ? 16 : 0);
      break;
    case op_div: r = !b ? ~0ull : !is_signed ? a / b : (i64)b == -1 ? -a : (i64)a / (i64)b; break;
    case op_rem: r = !b ? ~0ull : !is_signed ? a % b : (i64)b == -1 ? 0 : (i64)a % (i64)b; break;
    case op_abs: r = (i64)a < 0 ? -a : a; break;
    case op_neg: r = -a; break;
    case op_min:
    case op_max: r = (is_signed ? (i64)a < (i64)b : a < b) == (in.op == op_min) ? a : b; break;
    case op_and: r = a & b; break;
    case op_or: r = a | b; break;
    case op_xor: r = a ^ b; break;
    case op_not: r = ~a; break;
    case op_shl: r = (u32)y >= (u32)n ? 0 : a << (u32)y; break;
    case op_shr:
      r = is_signed ? (i64)a >> std::min<u32>(y, 63) : (u32)y >= (u32)n ? 0 : a >> (u32)y;
      break;
    case op_shf: {
      u32 by = in.has(m_clamp) ? std::min<u32>(z, 32) : z & 31;
      r = in.has(m_l) ? (b << 32 | a) << by >> 32 : (b << 32 | a) >> by;
      break;
    }
    case op_bfe: {
      int from = y & 255, length = z & 255;
      u64 fill = is_signed && length ? a >> std::min(from + length - 1, n - 1) & 1 : 0;
      for (int i = 0; i < n; i++)
        r |= (i < length && from + i < n ? a >> (from + i) & 1 : fill) << i;
      break;
    }
    case op_bfi: {
      int from = z & 255;
      u64 field = from < n ? low_bits(~0ull, w & 255) << from : 0;
      r = (b & ~field) | (from < n ? a << from & field : 0);
      break;
    }
    case op_bfind:
      if (is_signed && (i64)a < 0) a = ~a;
      if (!a) return 0xffffffff;
      return in.has(m_shiftamt) ? __builtin_clzll(a) - (64 - n) : 63 - __builtin_clzll(a);
    case op_brev:
      for (int i = 0; i < n; i++) r |= (a >> i & 1) << (n - 1 - i);
      break;
    case op_clz: return a ? __builtin_clzll(a) - (64 - n) : n;
    case op_popc: return __builtin_popcountll(a);
    case op_prmt:
      for (int i = 0; i < 4; i++) {
        u64 select = z >> 4 * i, byte = (b << 32 | a) >> 8 * (select & 7) & 255;
        r |= (select & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
      }
      break;
    case op_lop3:
      for (int i = 0; i < 8; i++)
        if (w >> i & 1) r |= (i & 4 ? x : ~x) & (i & 2 ? y : ~y) & (i & 1 ? z : ~z);
      break;
    case op_bmsk: {
      auto bound = [&](u32 v) { return in.has(m_clamp) ? std::min(v, 32u) : v & 31; };
      r = low_bits(~0ull, bound(y)) << bound(x);
      break;
    }
    case op_szext:
      n = in.has(m_clamp) ? std::min<u32>(y, 32) : y & 31;
      r = n ? extend(x, {t.kind, n}) : 0;
      break;
    default: unsupported();
  }
  if (in.has(m_sat)) r = std::clamp<i64>(r, INT32_MIN, INT32_MAX);
  return in.has(m_relu) && (i64)r < 0 ? 0 : extend(r, t);
}

inline bool compare(const Opcode& in, Type t, u64 x, u64 y) {
  bool less, equal;
  if (t.real()) {
    double a = to_real(x, t, in.has(m_ftz)), b = to_real(y, t, in.has(m_ftz));
    if (std::isunordered(a, b))
      return in.has(m_nan) || in.has(m_equ) || in.has(m_neu) || in.has(m_ltu) || in.has(m_leu) ||
             in.has(m_gtu) || in.has(m_geu);
    if (in.has(m_num) || in.has(m_nan)) return in.has(m_num);
    less = a < b, equal = a == b;
  } else {
    u64 a = extend(x, t), b = extend(y, t);
    less = t.kind == 's' ? (i64)a < (i64)b : a < b, equal = a == b;
  }
  if (in.has(m_eq) || in.has(m_equ)) return equal;
  if (in.has(m_ne) || in.has(m_neu)) return !equal;
  if (in.has(m_lt) || in.has(m_ltu) || in.has(m_lo)) return less;
  if (in.has(m_le) || in.has(m_leu) || in.has(m_ls)) return less || equal;
  if (in.has(m_gt) || in.has(m_gtu) || in.has(m_hi)) return !less && !equal;
  return !less;
}

// `Wide` holds every value of both types exactly.
template <class Wide>
u64 convert_through(const Opcode& in, u64 x) {
  Type to = in.type, from = in.source;
  bool ftz = in.has(m_ftz);
  Wide v = from.real()        ? to_real(x, from, ftz)
           : from.kind == 's' ? (Wide)(i64)extend(x, from)
                              : extend(x, from);
  if (in.has(m_rni)) v = std::nearbyint(v);
  if (in.has(m_rzi)) v = std::trunc(v);
  if (in.has(m_rmi)) v = std::floor(v);
  if (in.has(m_rpi)) v = std::ceil(v);
  if (to.real()) return from_real(clamp_result(in, to.bits == 32 ? (float)v : (double)v), to, ftz);
  if (std::isnan(v))
    return to.bits == 64 || from.bits == 64 ? extend(1ull << (to.bits - 1), to) : 0;
  Wide top = low_bits(~0ull, to.bits - (to.kind == 's'));
  v = std::clamp<Wide>(v, to.kind == 's' ? -top - 1 : 0, top);
  return to.kind == 's' ? (u64)(i64)v : (u64)v;
}

inline u64 convert(const Opcode& in, u64 x) {
  Type to = in.type, from = in.source;
  if (!from.real() && !to.real() && !in.has(m_sat)) return extend(extend(x, from), to);
  bool long_integer = (!from.real() && from.bits == 64) || (!to.real() && to.bits == 64);
  return long_integer ? convert_through<long double>(in, x) : convert_through<double>(in, x);
}

// Any instruction whose result depends only on the same lane's operands.
inline u64 compute(const Opcode& in, u64 a, u64 b, u64 c, u64 d, u64* carry) {
  int n = in.type.bits;
  switch (in.op) {
    case op_mov: return a;
    case op_selp: return c & 1 ? a : b;
    case op_setp: return compare(in, in.type, a, b);
    case op_cvt: return in.type.pair ? convert(in, a) << 16 | convert(in, b) : convert(in, a);
    case op_cvta: return in.has(m_to) ? a - window(in) : a + window(in);
    case op_isspacep: return window(in) ? a - window(in) < kWindow : a >= kParam + kWindow;
    default: break;
  }
  auto one = [&](u64 x, u64 y, u64 z) {
    return in.type.real() ? real_op(in, x, y, z) : integer_op(in, x, y, z, d, carry);
  };
  return in.type.pair ? low_bits(one(a, b, c), n) | one(a >> n, b >> n, c >> n) << n : one(a, b, c);
}

// The combining step of atom, red and redux.
inline u64 combine(const Opcode& in, u64 old, u64 x, u64 y) {
  Type t = in.type;
  if (t.real()) {
    if (!in.has(m_add)) unsupported();
    auto add = [&](int shift) {
      return from_real(to_real(old >> shift, t) + to_real(x >> shift, t), t) << shift;
    };
    return t.pair ? add(0) | add(16) : add(0);
  }
  u64 a = extend(old, t), b = extend(x, t);
  if (in.has(m_add)) return a + b;
  if (in.has(m_min) || in.has(m_max))
    return (t.kind == 's' ? (i64)a < (i64)b : a < b) == in.has(m_min) ? a : b;
  if (in.has(m_and)) return a & b;
  if (in.has(m_or)) return a | b;
  if (in.has(m_xor)) return a ^ b;
  if (in.has(m_inc)) return a >= b ? 0 : a + 1;
  if (in.has(m_dec)) return !a || a > b ? b : a - 1;
  if (in.has(m_cas)) return a == b ? y : a;
  return b;  // exch
}
