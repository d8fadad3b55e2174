// Arithmetic for the functors. It is all in float32, and as exact as a result of the tensor's type T needs.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#define HOST_DEVICE __host__ __device__ __forceinline__
#define OUT_OF_LINE __attribute__((noinline))

namespace custom_ops {

template <class To, class From>
HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// For a functor's parameters. The words are torch's.
inline float checked_float(double value) {
  if (std::isfinite(value) && std::fabs(value) > FLT_MAX) {
    throw std::range_error("value cannot be converted to type float without overflow");
  }
  return value;
}

inline constexpr float kLog2E = M_LOG2E;

// The hardware's. Like fast_reciprocal, it gives 0 for what would be subnormal.
HOST_DEVICE float fast_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return x < -126 ? 0 : exp2f(x);
#endif
}

HOST_DEVICE float fast_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return fabsf(x) > 0x1p126f ? 1 / x * 0 : 1 / x;
#endif
}

HOST_DEVICE float inverse_root(float x) {
#ifdef __CUDA_ARCH__
  return rsqrtf(x);
#else
  return 1 / sqrtf(x);
#endif
}

// The compiler may not merge it with an addition.
HOST_DEVICE float unfused_product(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

// 2^(x * scale) for a 16-bit T. bfloat16 reaches down to float32's subnormals, and squaring gets there.
template <class T>
HOST_DEVICE float narrow_exp2(float x, float scale = 1) {
  if constexpr (std::is_same_v<T, __half>) {
    return fast_exp2(x * scale);
  } else {
    const float root = fast_exp2(x * (scale / 2));
    return root * root;
  }
}

template <class T>
HOST_DEVICE float exp_for(float x) {
  if constexpr (sizeof(T) == 2) {
    return narrow_exp2<T>(x, kLog2E);
  } else {
    return expf(x);
  }
}

// c0 + c1 x + c2 x^2 + ...
template <class... Rest>
HOST_DEVICE float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return fmaf(polynomial(x, rest...), x, first);
  }
}

// sigmoid(x) and 1 - sigmoid(x), neither by subtraction.
struct Sigmoid {
  float value, rest;
};

template <class T>
HOST_DEVICE Sigmoid sigmoid_and_rest(float x) {
  const float e = exp_for<T>(-fabsf(x)), large = fast_reciprocal(1 + e), small = e * large;
  return x < 0 ? Sigmoid{small, large} : Sigmoid{large, small};
}

template <class T>
HOST_DEVICE float sigmoid(float x) {
  if constexpr (std::is_same_v<T, __half>) {
    return fast_reciprocal(1 + exp_for<T>(-x));
  } else if constexpr (sizeof(T) == 2) {
    return 0x1p-32f * fast_reciprocal(0x1p-32f + fast_exp2(fmaf(x, -kLog2E, -32)));  // scaled, to overflow later
  } else {
    return sigmoid_and_rest<T>(x).value;
  }
}

// log(1 + x) / x from 0 to 1. The relative error is 1e-5 for a 16-bit T, and otherwise 3e-8.
template <class T>
HOST_DEVICE float log1p_over_x(float x) {
  if constexpr (sizeof(T) == 2) {
    return polynomial(x, 1.0f, -0.499539435f, 0.326225758f, -0.212403074f, 0.103591144f, -0.0247338638f);
  } else {
    return polynomial(x, 1.0f, -0.499996483f, 0.33321321f, -0.24857159f, 0.191536367f, -0.137537584f, 0.0792039707f,
                      -0.0300654154f, 0.0053647235f);
  }
}

// The chance that a standard normal variable exceeds a >= 0, over exp(-a^2 / 2).
template <class T>
HOST_DEVICE float scaled_normal_tail(float a) {
  float t = fast_reciprocal(fmaf(a, 0.3f, 1));
  // A step of Newton's method undoes both roundings, which the polynomial would triple.
  if constexpr (sizeof(T) > 2) t = fmaf(t, fmaf(fminf(a, 1e30f) * -0.3f, t, 1 - t), t);
  return t * polynomial(t, 0.119631685f, 0.120751195f, 0.0997409225f, 0.129676461f, -0.0566755123f, 0.210425079f,
                        -0.159973651f, 0.0364238247f);
}

// That chance itself, which erf would lose to cancellation. For a 16-bit T the polynomial is its logarithm, fitted up
// to where gelu underflows. It keeps falling from there.
template <class T>
HOST_DEVICE float normal_tail(float a) {
  if constexpr (std::is_same_v<T, __half>) {
    return narrow_exp2<T>(polynomial(a, -1.0f, -1.15117931f, -0.458713323f, -0.05361991f, 0.00828493852f,
                                     -0.000855760532f, 4.92419058e-05f, -1.0377089e-06f));
  } else if constexpr (sizeof(T) == 2) {
    return narrow_exp2<T>(polynomial(a, -1.0f, -1.14797878f, -0.466324836f, -0.0476749651f, 0.00620696926f,
                                     -0.000505588076f, 2.27741693e-05f, -4.29498328e-07f));
  } else {
    return expf(a * a * -0.5f) * scaled_normal_tail<T>(a);
  }
}

}  // namespace custom_ops
