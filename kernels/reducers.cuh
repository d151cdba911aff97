// The ways to fold many values into one.

template <class T> DEVICE T highest() {
  if constexpr (is_real<T>) return __int_as_float(0x7f800000);
  else if constexpr (T(-1) < T(0)) return T(~0ull >> (65 - 8 * sizeof(T)));
  else return T(~0ull);
}

template <class T> DEVICE T lowest() {
  if constexpr (is_real<T>) return -highest<T>();
  else if constexpr (T(-1) < T(0)) return -highest<T>() - 1;
  else return 0;
}

template <class T> struct Plain {
  using Value = T;
  static DEVICE T finish(T total, i64 count) { return total; }
};

template <class T> struct Sum : Plain<T> {
  static DEVICE T identity() { return 0; }
  static DEVICE T combine(T a, T b) { return a + b; }
};

template <class T> struct Prod : Plain<T> {
  static DEVICE T identity() { return 1; }
  static DEVICE T combine(T a, T b) { return a * b; }
};

template <class T> struct Max : Plain<T> {
  static DEVICE T identity() { return lowest<T>(); }
  static DEVICE T combine(T a, T b) { return maximum(a, b); }
};

template <class T> struct Min : Plain<T> {
  static DEVICE T identity() { return highest<T>(); }
  static DEVICE T combine(T a, T b) { return minimum(a, b); }
};

template <class T, bool Real = is_real<T>> struct Mean : Sum<T> {
  static DEVICE T finish(T total, i64 count) { return total / T(count); }
};

// Integers are added in 64 bits, so that a mean that fits its type is right.
template <class T> struct Mean<T, false> : Sum<i64> {
  static DEVICE T finish(i64 total, i64 count) { return count ? total / count : 0; }
};
