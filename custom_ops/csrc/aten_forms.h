// aten's forms of our operations. Each takes the output and the other arguments of a call, and returns whether it
// served it. A c10::Error hands the call back too, so that torch raises its own.
#pragma once

#include <ATen/ops/result_type.h>
#include <c10/core/DynamicCast.h>

#include "activation_ops.h"
#include "aten_output.h"
#include "aten_table.h"  // written by _codegen.py
#include "basic_ops.h"

namespace custom_ops::aten {

namespace ops = at::_ops;

inline double value_of(const Parameter& parameter, std::string_view word) { return parameter.position_of(word); }

inline double value_of(const Parameter&, const Scalar& number) {
  number.toFloat();  // torch refuses what overflows
  return number.toDouble();
}

// aten's parameters are the table's first ones, in their order.
template <class... Arguments>
AnyActivation functor_of(const Activation& activation, const Arguments&... arguments) {
  Values values{};
  for (size_t i = 0; i < activation.parameters.size(); ++i) values[i] = activation.parameters[i].preset;
  size_t next = 0;
  ((values[next] = value_of(activation.parameters.at(next), arguments), ++next), ...);
  return activation.functor(values);
}

inline bool forward_with(const AnyActivation& functor, Output& out, const Tensor& x) {
  if (!out.takes_floats(x)) return false;
  activate(Action::kLaunch, functor, out.shaped_for(x), x);
  return true;
}

enum class First { kGrad, kX };  // whose strides torch gives the gradient

inline bool backward_with(const AnyActivation& functor, Output& out, const Tensor& grad, const Tensor& x, First first) {
  if (!out.takes_floats(x) || !goes_with(grad, x)) return false;
  const Tensor& gradient = first == First::kX ? out.shaped_for(x, &grad) : out.shaped_for(grad, &x);
  activate(Action::kLaunch, functor, gradient, x, &grad);
  return true;
}

// Op is the activation's functional form. The specializations are where aten departs from the table.
template <class Op, int kRow>
struct Forward {
  template <class... Arguments>
  static bool serve(Output& out, const Tensor& x, const Arguments&... arguments) {
    return forward_with(functor_of(activations[kRow], arguments...), out, x);
  }
};

template <int kRow>
struct Forward<ops::celu, kRow> {
  static bool serve(Output& out, const Tensor& x, const Scalar& alpha) {
    // torch refuses an alpha that, or whose inverse, overflows float32.
    return std::isnormal(alpha.toFloat()) && forward_with(functor_of(activations[kRow], alpha), out, x);
  }
};

inline bool fits_float(const Scalar& alpha, const Scalar& scale) {
  return std::fabs(alpha.toFloat() * scale.toFloat()) < FLT_MAX / 2;
}

template <int kRow>
struct Forward<ops::elu, kRow> {
  static bool serve(Output& out, const Tensor& x, const Scalar& alpha, const Scalar& scale, const Scalar& input_scale) {
    if (input_scale.toDouble() != 1 || !fits_float(alpha, scale)) return false;
    return forward_with(AnyActivation(Elu(alpha.toDouble(), scale.toDouble())), out, x);
  }
};

template <class Op, int kRow>
struct Backward {
  template <class... Arguments>
  static bool serve(Output& out, const Tensor& grad, const Tensor& x, const Arguments&... arguments) {
    return backward_with(functor_of(activations[kRow], arguments...), out, grad, x, First::kGrad);
  }
};

template <int kRow>
struct Backward<ops::leaky_relu_backward, kRow> {
  static bool serve(Output& out, const Tensor& grad, const Tensor& x, const Scalar& slope, bool x_is_result) {
    if (x_is_result && !(slope.toDouble() >= 0)) return false;
    return backward_with(functor_of(activations[kRow], slope), out, grad, x, First::kX);
  }
};

// Also celu's and selu's.
template <int kRow>
struct Backward<ops::elu_backward, kRow> {
  static bool serve(Output& out, const Tensor& grad, const Scalar& alpha, const Scalar& scale,
                    const Scalar& input_scale, bool x_is_result, const Tensor& x) {
    if ((x_is_result && !(alpha.toDouble() >= 0)) || !fits_float(alpha, scale)) return false;
    const Elu elu(alpha.toDouble(), scale.toDouble(), input_scale.toFloat(), x_is_result);
    return backward_with(AnyActivation(elu), out, grad, x, First::kGrad);
  }
};

struct ThresholdBackward {
  static bool serve(Output& out, const Tensor& grad, const Tensor& x, const Scalar& threshold) {
    return threshold.toDouble() == 0 && backward_with(AnyActivation(Relu(0)), out, grad, x, First::kX);
  }
};

struct Sum {
  // The 1 of `x + 1`, or a 0-d CPU tensor.
  static bool is_number(const Tensor& tensor) {
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return true;
    return tensor.is_cpu() && tensor.dim() == 0 && !is_plain(tensor);
  }

  static bool keeps_dtype(const Tensor& tensor, const Tensor& number) {
    return tensor.dim() > 0 ? !number.is_complex() : at::result_type(tensor, number) == tensor.scalar_type();
  }

  static bool serve(Output& out, const Tensor& a, const Tensor& b, const Scalar& alpha) {
    const bool number_first = is_number(a);
    const Tensor &tensor = number_first ? b : a, &other = number_first ? a : b;
    if (!out.takes_floats(tensor) || alpha.isBoolean() || alpha.isComplex()) return false;
    if (!(is_number(other) ? keeps_dtype(tensor, other) : goes_with(other, tensor))) return false;

    const float scale = alpha.toFloat();
    if (is_number(other)) {
      const float number = c10::fetch_and_cast<float>(other.scalar_type(), other.const_data_ptr());
      apply_to_floats(Action::kLaunch, AddNumber{scale, number, number_first}, out.shaped_for(a, &b), tensor);
    } else {
      apply_to_floats(Action::kLaunch, Add{scale}, out.shaped_for(a, &b), a, b);
    }
    return true;
  }
};

struct Filling {
  template <class Value>
  static bool serve(Output& output, const Tensor& self, const Value& value) {
    const Tensor& out = output.given();
    if (!goes_with(out, self) || out.sizes() != self.sizes() || !can_fill(out.scalar_type())) return false;
    if constexpr (std::is_same_v<Value, Tensor>) {
      fill_from(Action::kLaunch, out, value);
    } else {
      fill(Action::kLaunch, out, value);
    }
    return true;
  }
};

// `x[slice] = value` with a value on the GPU never calls fill_: it expands the value and copies that.
struct CopyOfOneValue {
  static bool serve(Output&, const Tensor& out, const Tensor& src, bool) {
    if (!is_plain(out) || !is_plain(src)) return false;
    for (int64_t d = 0; d < src.dim(); ++d) {
      if (src.size(d) > 1 && src.stride(d) != 0) return false;
    }
    if (src.device() != out.device() || src.sizes() != out.sizes()) return false;
    if (out.numel() < 2 || src.is_alias_of(out)) return false;
    if (!can_fill(out.scalar_type()) || !can_fill(src.scalar_type())) return false;
    fill_from(Action::kLaunch, out, src.as_strided({}, {}));
    return true;
  }
};

struct Range {
  static bool serve(Output& output, const Scalar& start, const Scalar& end, const Scalar& step) {
    const Tensor& out = output.given();
    if (!is_plain(out) || !can_arange(out.scalar_type())) return false;
    const int64_t length = arange_length(start, end, step, out.scalar_type());
    if (out.numel() != length) {
      if (out.numel() > 0) {
        TORCH_WARN("The number of elements in the out tensor of shape ", out.sizes(), " is ", out.numel(),
                   " which does not match the computed number of elements ", length,
                   ". The out tensor will be resized to a tensor of shape (", length, ",).");
      }
      out.resize_({length});
    }
    arange(Action::kLaunch, out, start, end, step);
    return true;
  }
};

}  // namespace custom_ops::aten
