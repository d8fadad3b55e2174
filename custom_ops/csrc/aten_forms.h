// aten's forms of our operations. Each takes the boxed arguments of a call and returns its result, or an undefined
// tensor to hand the call back to torch. A c10::Error hands it back too, so that torch raises its own.
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/result_type.h>
#include <c10/core/DynamicCast.h>

#include "ops.h"

namespace custom_ops::aten {

using Args = c10::ArrayRef<c10::IValue>;

enum class Form { kFunctional, kInPlace, kOut };

inline Tensor output_of(Form form, Args args) {
  if (form == Form::kFunctional) return {};
  return (form == Form::kInPlace ? args.front() : args.back()).toTensor();
}

// Whether `tensor` is one that the kernels can use along with `like`.
inline bool goes_with(const Tensor& tensor, const Tensor& like) {
  return is_plain(tensor) && tensor.device() == like.device() && tensor.scalar_type() == like.scalar_type();
}

inline bool takes_floats(const Tensor& src, const Tensor& out) {
  return is_plain(src) && is_float(src.scalar_type()) && (!out.defined() || goes_with(out, src));
}

// Here and in add, torch's own iterator allocates or resizes the output, so its strides and warnings are torch's.
template <auto kOp>
Tensor activation(Tensor out, const Tensor& src, const Scalar& parameter) {
  if (!takes_floats(src, out)) return {};
  out = at::TensorIterator::unary_op(out, src).output();
  kOp(Action::kLaunch, out, src, parameter);
  return out;
}

template <Form kForm>
Tensor relu(Args args) {
  return activation<custom_ops::relu>(output_of(kForm, args), args[0].toTensor(), 0);
}

template <Form kForm>
Tensor leaky_relu(Args args) {
  return activation<custom_ops::leaky_relu>(output_of(kForm, args), args[0].toTensor(), args[1].toScalar());
}

template <Form kForm>
Tensor celu(Args args) {
  // torch refuses an alpha that, or whose inverse, overflows float32.
  const double alpha = args[1].toScalar().toDouble();
  if (!std::isnormal(static_cast<float>(alpha))) return {};
  return activation<custom_ops::celu>(output_of(kForm, args), args[0].toTensor(), alpha);
}

// The 1 of `x + 1`, or a 0-d CPU tensor.
inline bool is_number(const Tensor& tensor) {
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return true;
  return tensor.is_cpu() && tensor.dim() == 0 && !is_plain(tensor);
}

template <Form kForm>
Tensor add(Args args) {
  const Tensor &a = args[0].toTensor(), &b = args[1].toTensor();
  const Scalar alpha = args[2].toScalar();
  const bool number_first = is_number(a);
  const Tensor &tensor = number_first ? b : a, &other = number_first ? a : b;
  Tensor out = output_of(kForm, args);
  if (!takes_floats(tensor, out) || alpha.isBoolean() || alpha.isComplex()) return {};
  if (is_number(other) ? at::result_type(a, b) != tensor.scalar_type() : !goes_with(other, tensor)) return {};

  const float scale = alpha.toFloat();
  out = at::TensorIterator::binary_op(out, a, b).output();
  if (is_number(other)) {
    const float number = c10::fetch_and_cast<float>(other.scalar_type(), other.const_data_ptr());
    apply_to_floats(Action::kLaunch, AddNumber{scale, number, number_first}, out, tensor);
  } else {
    apply_to_floats(Action::kLaunch, Add{scale}, out, a, b);
  }
  return out;
}

template <Form kForm>
Tensor fill(Args args) {
  const Tensor &self = args[0].toTensor(), out = output_of(kForm, args);
  if (!goes_with(out, self) || out.sizes() != self.sizes() || !can_fill(out.scalar_type())) return {};
  if (args[1].isTensor()) {
    fill_from(Action::kLaunch, out, args[1].toTensor());
  } else {
    custom_ops::fill(Action::kLaunch, out, args[1].toScalar());
  }
  return out;
}

// `x[slice] = value` with a value on the GPU never calls fill_: it expands the value and copies that.
inline Tensor copy_of_one_value(Args args) {
  const Tensor &out = args[0].toTensor(), &src = args[1].toTensor();
  if (!is_plain(out) || !is_plain(src) || src.device() != out.device() || src.sizes() != out.sizes()) return {};
  if (out.numel() < 2 || src.is_alias_of(out)) return {};
  if (!can_fill(out.scalar_type()) || !can_fill(src.scalar_type())) return {};
  for (int64_t d = 0; d < src.dim(); ++d) {
    if (src.size(d) > 1 && src.stride(d) != 0) return {};
  }
  fill_from(Action::kLaunch, out, src.as_strided({}, {}));
  return out;
}

inline Tensor arange(Args args) {
  const Scalar start = args[0].toScalar(), end = args[1].toScalar(), step = args[2].toScalar();
  const Tensor& out = args[3].toTensor();
  if (!is_plain(out) || !can_arange(out.scalar_type())) return {};
  const int64_t length = arange_length(start, end, step, out.scalar_type());
  if (out.numel() != length) {
    if (out.numel() > 0) {
      TORCH_WARN("The number of elements in the out tensor of shape ", out.sizes(), " is ", out.numel(),
                 " which does not match the computed number of elements ", length,
                 ". The out tensor will be resized to a tensor of shape (", length, ",).");
    }
    out.resize_({length});
  }
  custom_ops::arange(Action::kLaunch, out, start, end, step);
  return out;
}

}  // namespace custom_ops::aten
