// What add, fill and arange compute for one element.
//
// A functor with inputs takes one argument for each. One without takes the element's position as `first + lane`, in
// two parts so that the costly one is converted once a vector, and declares kIndexed if it uses that.
// The kernel rounds the result to the tensor's type.
#pragma once

#include "scalar_math.h"

namespace custom_ops {

// Fused, as torch's own is, so that the bits agree for any alpha.
struct Add {
  static constexpr int kInputs = 2;
  float alpha;
  HOST_DEVICE float operator()(float a, float b) const { return fmaf(alpha, b, a); }
};

// Add with a number in the place of either operand.
struct AddNumber {
  static constexpr int kInputs = 1;
  float alpha, number;
  bool number_first;
  HOST_DEVICE float operator()(float x) const { return number_first ? fmaf(alpha, x, number) : fmaf(alpha, number, x); }
};

template <class Bits>
struct Fill {
  static constexpr int kInputs = 0;
  Bits value;
  const Bits* value_on_device;  // read instead, if not null
  HOST_DEVICE Bits operator()(int64_t, int) const { return value_on_device ? *value_on_device : value; }
};

// Unsigned, so that it wraps as torch's conversion to a narrower integer does.
struct IntegerRange {
  static constexpr int kInputs = 0;
  static constexpr bool kIndexed = true;
  uint64_t start, step;
  HOST_DEVICE uint64_t operator()(int64_t first, int lane) const { return start + step * first + step * lane; }
};

// In double for every dtype: a float32 position is inexact past 2^24. Unfused, so that -1 + 10 * 0.1 is 0.
struct RealRange {
  static constexpr int kInputs = 0;
  static constexpr bool kIndexed = true;
  double start, step;
  HOST_DEVICE double operator()(int64_t first, int lane) const {
    const double position = static_cast<double>(first) + lane;
#ifdef __CUDA_ARCH__
    return start + __dmul_rn(step, position);
#else
    return start + step * position;
#endif
  }
};

}  // namespace custom_ops
