// add, fill and arange, each into a given tensor. The Python API and the override call these.
#pragma once

#include <ATen/Dispatch_v2.h>
#include <ATen/native/RangeUtils.h>

#include "tensors.h"

namespace custom_ops {

inline void vector_add(Action action, const Tensor& out, const Tensor& a, const Tensor& b) {
  check_floats(out, a, b);
  TORCH_CHECK_VALUE(a.sizes() == b.sizes(), "vector_add needs matching shapes, but got ", a.sizes(), " and ",
                    b.sizes());
  TORCH_CHECK_VALUE(out.sizes() == a.sizes(), "vector_add needs matching shapes, but got an output of ", out.sizes(),
                    " for inputs of ", a.sizes());
  if (!out.is_contiguous()) check_writable(out, make_plan(out, {}, false));
  TORCH_CHECK_VALUE(out.is_contiguous() && a.is_contiguous() && b.is_contiguous(),
                    "vector_add needs contiguous tensors");
  apply_to_floats(action, Add{1}, out, a, b);
}

inline bool can_fill(ScalarType dtype) {
  return c10::isIntegralType(dtype, /*includeBool=*/true) || is_float(dtype) || dtype == at::kDouble ||
         c10::isFloat8Type(dtype);
}

inline void check_fill(const Tensor& out) {
  check_device(out, out);
  TORCH_CHECK_TYPE(can_fill(out.scalar_type()), "unsupported dtype ", out.scalar_type(), ": fill takes real dtypes");
}

inline void fill(Action action, const Tensor& out, const Scalar& value) {
  check_fill(out);
  uint64_t bits = 0;
  const auto keep = [&](auto converted) { std::memcpy(&bits, &converted, sizeof converted); };
  AT_DISPATCH_V2(out.scalar_type(), "fill", AT_WRAP([&] { keep(value.to<scalar_t>()); }), AT_EXPAND(AT_ALL_TYPES),
                 at::kBool, at::kHalf, at::kBFloat16, AT_EXPAND(AT_FLOAT8_TYPES),
                 AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES));
  with_bits_of(out, [&]<class Bits>(Bits) {
    apply_functor<Bits>(action, Fill<Bits>{static_cast<Bits>(bits), nullptr}, out);
  });
}

// A value on the GPU is read by the kernel, so the host never waits for it. It may be an element of `out`, which is
// then only overwritten with itself.
inline void fill_from(Action action, const Tensor& out, const Tensor& value) {
  check_fill(out);
  TORCH_CHECK_VALUE(value.dim() == 0, "fill needs a number or a 0-d tensor as its value, but got shape ",
                    value.sizes());
  if (value.is_cpu() && !is_gpu(value.device())) return fill(action, out, value.item());
  check_device(out, value);
  const Tensor converted = value.scalar_type() == out.scalar_type() ? value : value.to(out.scalar_type());
  with_bits_of(out, [&]<class Bits>(Bits) {
    apply_functor<Bits>(action, Fill<Bits>{0, static_cast<const Bits*>(converted.const_data_ptr())}, out);
  });
}

inline bool can_arange(ScalarType dtype) {
  return is_float(dtype) || dtype == at::kDouble ||
         (c10::isIntegralType(dtype, /*includeBool=*/false) && !c10::isBarebonesUnsignedType(dtype));
}

inline int64_t arange_length(const Scalar& start, const Scalar& end, const Scalar& step, ScalarType dtype) {
  TORCH_CHECK_TYPE(can_arange(dtype), "unsupported dtype ", dtype, ": arange takes the dtypes that torch.arange does");
  TORCH_CHECK_VALUE(step.toDouble() != 0, "step must be nonzero");
  if (dtype != at::kLong) return at::native::compute_arange_size<double>(start, end, step);
  TORCH_CHECK_VALUE(step.toLong() != 0, "step must be nonzero, but ", step.toDouble(), " is 0 as an int64");
  return at::native::compute_arange_size<int64_t>(start, end, step);
}

inline void arange(Action action, const Tensor& out, const Scalar& start, const Scalar& end, const Scalar& step) {
  check_device(out, out);
  const ScalarType dtype = out.scalar_type();
  const int64_t length = arange_length(start, end, step, dtype);
  TORCH_CHECK_VALUE(out.numel() == length, "the range has ", length, " elements, but the output has ", out.numel());
  if (!c10::isFloatingType(dtype)) {
    const IntegerRange range{static_cast<uint64_t>(start.toLong()), static_cast<uint64_t>(step.toLong())};
    return with_bits_of(out, [&]<class Bits>(Bits) { apply_functor<Bits>(action, range, out); });
  }
  const RealRange range{start.toDouble(), step.toDouble()};
  if (dtype == at::kDouble) return apply_functor<double>(action, range, out);
  if (dtype == at::kFloat) return apply_functor<float>(action, range, out);
  if (dtype == at::kHalf) return apply_functor<__half>(action, range, out);
  apply_functor<__nv_bfloat16>(action, range, out);
}

}  // namespace custom_ops
