// What each activation computes for one element. _table.py names these, and everything else follows from that.
//
// A functor is made of the activation's parameters, as doubles, and may throw std::invalid_argument for them. A
// parameter that is one of several words arrives as its position. operator() gives the result, and backward() the
// gradient of x; the kernel rounds both to T. A functor may also declare:
// - covers(parameters...), if an activation has several functors: the first that covers a call serves it;
// - kKeepsResult, if backward() may be given the result in the place of x;
// - kLongArithmetic, if operator() takes more than about 14 instructions;
// - kEveryLayout, for forward kernels of its own on the rare layouts too, which lengthens the build;
// - kComputeBound, if one kernel for all layouts is as fast as any.
#pragma once

#include <stdexcept>

#include "scalar_math.h"

namespace custom_ops {

// Slope 0 is not a multiplication, which would turn -inf into NaN.
struct Relu {
  static constexpr bool kKeepsResult = true, kEveryLayout = true;
  static bool covers(double slope) { return slope == 0; }
  explicit Relu(double) {}

  // In the tensor's own type, so that a NaN keeps its bits, as it does in torch.
  template <class T>
  HOST_DEVICE T operator()(T x) const { return static_cast<float>(x) <= 0 ? T(0.0f) : x; }

  template <class T>
  HOST_DEVICE T backward(T grad, T x) const { return static_cast<float>(x) <= 0 ? T(0.0f) : grad; }
};

struct LeakyRelu {
  static constexpr bool kEveryLayout = true;
  float slope;
  explicit LeakyRelu(double slope) : slope(checked_float(slope)) {}
  HOST_DEVICE float operator()(float x) const { return x > 0 ? x : x * slope; }
  HOST_DEVICE float backward(float grad, float x) const { return x > 0 ? grad : grad * slope; }
};

// alpha * expm1(x / alpha) below zero, for a positive alpha of ordinary size.
class Celu {
 public:
  static constexpr bool kEveryLayout = true;
  static bool covers(double alpha) { return alpha > 1e-18 && alpha < 1e18; }

  HOST_DEVICE explicit Celu(double alpha)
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

  template <class T>
  HOST_DEVICE float backward(float grad, T element) const {
    const float x = element;
    return x <= 0 ? grad * exp_for<T>(x * (2 * half_inverse_)) : grad;
  }

 private:
  float alpha_, alpha_rest_, scale_, scale_rest_, half_inverse_, near_zero_, saturated_;
};

// Any other alpha. A negative one makes the exponential grow, which magnifies every float32 rounding before it.
struct CeluInDouble {
  static constexpr bool kComputeBound = true;
  double alpha;

  explicit CeluInDouble(double alpha) : alpha(alpha) {
    if (alpha == 0) throw std::invalid_argument("alpha cannot be 0: celu divides by it");
  }

  HOST_DEVICE float operator()(float x) const { return x > 0 ? x : negative(x, alpha); }
  HOST_DEVICE float backward(float grad, float x) const { return x <= 0 ? gradient(grad, x, alpha) : grad; }

  static __host__ __device__ OUT_OF_LINE float negative(double x, double alpha) {
    return alpha * expm1(x / alpha);
  }
  static __host__ __device__ OUT_OF_LINE float gradient(double grad, double x, double alpha) {
    return grad * exp(x / alpha);
  }
};

// Only torch's own calls give the other arguments: selu a scale, and celu's backward pass an input scale.
class Elu {
 public:
  explicit Elu(double alpha, double scale = 1, double input_scale = 1, bool from_result = false)
      : above_(scale), below_(checked_float(alpha * scale)), input_scale_(input_scale), from_result_(from_result) {}

  template <class T>
  HOST_DEVICE float operator()(T x) const { return Celu(1)(x) * (static_cast<float>(x) > 0 ? above_ : below_); }

  template <class T>
  HOST_DEVICE float backward(float grad, T element) const {
    const float x = element;
    const float height = from_result_ ? x + below_ : below_ * exp_for<T>(x * input_scale_);
    return grad * (x <= 0 ? input_scale_ * height : above_);
  }

 private:
  float above_, below_, input_scale_;
  bool from_result_;
};

struct Gelu {
  static constexpr bool kLongArithmetic = true;
  static bool covers(double approximate) { return approximate == 0; }
  explicit Gelu(double) {}

  template <class T>
  HOST_DEVICE float operator()(T element) const {
    const float x = element, tail = normal_tail<T>(fabsf(x));
    return x * (x < 0 ? tail : 1 - tail);
  }

  template <class T>
  HOST_DEVICE float backward(float grad, T element) const {
    constexpr float kPeak = M_2_SQRTPI * M_SQRT1_2 / 2;  // of the normal density
    const float x = element, a = fabsf(x);
    const float below = exp_for<T>(a * a * -0.5f) * fmaf(a, -kPeak, scaled_normal_tail<T>(a));
    return grad * (x < 0 ? below : 1 - below);
  }
};

// 1 + tanh(u) is 2 sigmoid(2u), which does not cancel.
struct GeluTanh {
  static constexpr float kLinear = 2 * M_2_SQRTPI * M_SQRT1_2, kCubic = 0.044715 * 2 * M_2_SQRTPI * M_SQRT1_2;
  explicit GeluTanh(double) {}

  template <class T>
  HOST_DEVICE float operator()(T element) const {
    const float x = element;
    return x * sigmoid<T>(x * fmaf(x * x, kCubic, kLinear));
  }

  template <class T>
  HOST_DEVICE float backward(float grad, T element) const {
    const float x = element, square = fminf(x * x, 1e4f);  // the sigmoid is 0 or 1 long before
    const Sigmoid s = sigmoid_and_rest<T>(x * fmaf(square, kCubic, kLinear));
    return grad * fmaf(x * (s.value * s.rest), fmaf(square, 3 * kCubic, kLinear), s.value);
  }
};

struct Silu {
  template <class T>
  HOST_DEVICE float operator()(T x) const { return static_cast<float>(x) * sigmoid<T>(x); }

  template <class T>
  HOST_DEVICE float backward(float grad, T x) const {
    const Sigmoid s = sigmoid_and_rest<T>(x);
    return grad * (s.value * fmaf(static_cast<float>(x), s.rest, 1.0f));
  }
};

// With e = exp(x) and n = e (e + 2), tanh(softplus(x)) is n / (n + 2).
struct Mish {
  static constexpr float kSaturated = 20;

  template <class T>
  HOST_DEVICE float operator()(T element) const {
    const float x = element, e = exp_for<T>(fminf(x, kSaturated)), n = e * (e + 2);
    const float factor = n * fast_reciprocal(n + 2);
    return x * (sizeof(T) == 2 || x < 9 ? factor : 1);  // rounding must not move what is past all doubt 1
  }

  template <class T>
  HOST_DEVICE float backward(float grad, T element) const {
    const float x = fmaf(element, 0.0f, fminf(element, kSaturated));  // NaN unless it is finite, as in torch
    const float e = exp_for<T>(x), n = e * (e + 2), r = fast_reciprocal(n + 2);
    return grad * (r * fmaf(x, 4 * r * fmaf(e, e, e), n));
  }
};

class Softplus {
 public:
  static constexpr bool kLongArithmetic = true;

  Softplus(double beta, double threshold)
      : beta_(checked_float(beta)), inverse_(1 / beta), threshold_(checked_float(threshold)) {}

  template <class T>
  HOST_DEVICE float operator()(T element) const {
    const float x = element, z = x * beta_, e = exp_for<T>(-fabsf(z));
    return z > threshold_ ? x : fmaf(e, log1p_over_x<T>(e), fmaxf(z, 0)) * inverse_;
  }

  template <class T>
  HOST_DEVICE float backward(float grad, T element) const {
    const float z = static_cast<float>(element) * beta_;
    return z > threshold_ ? grad : grad * sigmoid<T>(z);
  }

 private:
  float beta_, inverse_, threshold_;
};

}  // namespace custom_ops
