// What each operation computes for one element.
//
// A functor with inputs takes one argument for each. One without takes the element's position as `first + lane`, in
// two parts so that the costly one is converted once a vector, and declares kIndexed if it uses that.
// The kernel rounds the result to the tensor's type. A functor that declares kComputeBound gets no kernels for rows
// and tiles, which would only lengthen the build.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdint>
#include <cstring>

#define HOST_DEVICE __host__ __device__ __forceinline__

namespace custom_ops {

template <class To, class From>
HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

struct Relu {
  static constexpr int kInputs = 1;
  // In the tensor's own type, so that a NaN keeps its bits, as it does in torch.
  template <class T>
  HOST_DEVICE T operator()(T x) const { return static_cast<float>(x) <= 0 ? T(0.0f) : x; }
};

struct LeakyRelu {
  static constexpr int kInputs = 1;
  float slope;
  HOST_DEVICE float operator()(float x) const { return x > 0 ? x : x * slope; }
};

// alpha * expm1(x / alpha) below zero, for a positive alpha of ordinary size.
class Celu {
 public:
  static constexpr int kInputs = 1;
  static bool covers(double alpha) { return alpha > 1e-18 && alpha < 1e18; }

  explicit Celu(double alpha)
      : alpha_(alpha),
        alpha_rest_(alpha - alpha_),
        scale_(M_LOG2E / alpha),
        scale_rest_(M_LOG2E / alpha - scale_),
        half_inverse_(0.5 / alpha),
        near_zero_(-alpha / 128),
        saturated_(-alpha * 32) {}

  // x / alpha = (n + r) ln 2 with |r| <= 1/2, and 2^r - 1 = r ln 2 * q(r). Where n is 0, alpha cancels out.
  HOST_DEVICE float operator()(float x) const {
    constexpr float kRounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves the nearest integer in the low bits
    const float clamped = fmaxf(x, saturated_);
    const float rounded = fmaf(clamped, scale_, kRounder);
    const float n = rounded - kRounder;
    const float r = fmaf(clamped, scale_rest_, fmaf(clamped, scale_, -n));
    float q = fmaf(r, 0.000221734299f, 0.00193132192f);
    q = fmaf(r, q, 0.0138763366f);
    q = fmaf(r, q, 0.0800749063f);
    q = fmaf(r, q, 0.346573561f);
    q = fmaf(r, q, 1.0f);
    const float power = bit_cast<float>((bit_cast<uint32_t>(rounded) << 23) + 0x3f800000u);
    const float expm1 = fmaf(r * q, power * static_cast<float>(M_LN2), power - 1);
    const float negative = n == 0 ? x * q : fmaf(alpha_, expm1, alpha_rest_ * expm1);
    return x < 0 ? negative : x;
  }

  // 16-bit results need only the hardware's exp2, and two terms of the series where subtracting 1 would cancel.
  template <class Narrow>
  HOST_DEVICE float operator()(Narrow narrow) const {
    const float x = narrow;
    const float far = fmaf(alpha_, fast_exp2(x * scale_), -alpha_);
    const float near_or_positive = x * fmaf(fminf(x, 0), half_inverse_, 1);
    return x < near_zero_ ? far : near_or_positive;
  }

 private:
  static HOST_DEVICE float fast_exp2(float x) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return exp2f(x);
#endif
  }

  float alpha_, alpha_rest_, scale_, scale_rest_, half_inverse_, near_zero_, saturated_;
};

// Any other alpha. A negative one makes the exponential grow, which magnifies every float32 rounding before it.
struct CeluInDouble {
  static constexpr int kInputs = 1;
  static constexpr bool kComputeBound = true;
  double alpha;
  HOST_DEVICE float operator()(float x) const { return x > 0 ? x : negative(x, alpha); }
  static __host__ __device__ __attribute__((noinline)) float negative(double x, double alpha) {
    return alpha * expm1(x / alpha);
  }
};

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
