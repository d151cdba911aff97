// Scalar functions that the ops' C expressions call, beyond CUDA's own.

template <class T> constexpr bool is_real = T(0.5) != T(0) && T(0.5) != T(1);

// Unlike fmax and fmin, these keep a NaN.
template <class T> DEVICE T maximum(T x, T y) { return x > y || x != x ? x : y; }
template <class T> DEVICE T minimum(T x, T y) { return x < y || x != x ? x : y; }
#if __CUDA_ARCH__ >= 800
DEVICE float maximum(float x, float y) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}
DEVICE float minimum(float x, float y) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}
#endif

template <class T> DEVICE T magnitude(T x) {
  if constexpr (is_real<T>) return fabs(x);
  else return x > 0 ? x : T(0) - x;
}

// Python's % and //. A kernel cannot raise, so an integer divided by zero gives 0.
template <class T> DEVICE T floor_mod(T x, T y) {
  T r;
  if constexpr (is_real<T>) r = fmod(x, y);
  else r = y == 0 || (T(-1) < T(0) && y == T(-1)) ? 0 : x % y;
  return r != 0 && (r < T(0)) != (y < T(0)) ? T(r + y) : r;
}

template <class T> DEVICE T floor_div(T x, T y) {
  if constexpr (is_real<T>) {
    return floor(x / y);
  } else {
    if (y == 0) return 0;
    if (T(-1) < T(0) && y == T(-1)) return T(0) - x;
    return x / y - (x % y != 0 && (x < T(0)) != (y < T(0)));
  }
}

template <class T> DEVICE T power(T x, T y) {
  if constexpr (is_real<T>) {
    return pow(x, y);
  } else {
    u64 result = y >= T(0), base = x;  // unsigned, so that overflow wraps as NumPy's does
    for (; y > 0; y /= 2, base *= base) if (y % 2) result *= base;
    return T(result);
  }
}
