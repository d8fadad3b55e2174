// The norms, softmax and rope, with their backward passes. The Python API and the override call these.
#pragma once

#include <c10/core/WrapDimMinimal.h>

#include "row_tensors.h"

namespace custom_ops {

struct Norm {
  bool centered;  // layer_norm, or else rms_norm
  int64_t dims;
  double eps, weight_offset;
};

inline void check_norm(const Tensor& src, c10::IntArrayRef shape, const Tensor* weight, const Tensor* bias) {
  check_floats(src, src);
  const int64_t dims = shape.size();
  TORCH_CHECK_VALUE(dims > 0 && dims <= src.dim() && src.sizes().slice(src.dim() - dims) == shape, "normalized_shape ",
                    shape, " must be one or more last dimensions of the source, which has shape ", src.sizes());
  for (const auto& [name, tensor] : {std::pair{"weight", weight}, std::pair{"bias", bias}}) {
    if (!tensor) continue;
    check_floats(src, *tensor);
    TORCH_CHECK_VALUE(tensor->sizes() == shape, name, " has shape ", tensor->sizes(), ", but normalized_shape is ",
                      shape);
  }
}

inline void check_gradient(const Tensor& grad, const Tensor& like) {
  check_floats(like, grad);
  TORCH_CHECK_VALUE(grad.sizes() == like.sizes(), "a gradient has shape ", grad.sizes(), ", and not ", like.sizes());
}

inline int64_t rows_of(const Tensor& tensor, int64_t dims) {
  return c10::multiply_integers(tensor.sizes().slice(0, tensor.dim() - dims));
}

// The address of `count` statistics.
inline float* floats_of(const Tensor& statistics, const Tensor& src, int64_t count) {
  check_device(src, statistics);
  TORCH_CHECK_VALUE(statistics.scalar_type() == at::kFloat && statistics.is_contiguous() && statistics.numel() == count,
                    "these are not the statistics that the forward pass gave");
  return count == 0 ? nullptr : reinterpret_cast<float*>(address_of(statistics));
}

// The result, and the sum if there is something to add. The caller has called check_norm.
inline std::array<Tensor, 2> normalize(const Norm& norm, const Tensor& src, const Tensor* weight, const Tensor* bias,
                                       const Tensor* add, Statistics statistics) {
  if (add) check_operand("add", *add, src);
  const Tensor out = allocate(src.sizes(), src), sum = add ? allocate(src.sizes(), src) : Tensor();
  if (src.numel() == 0) return {out, sum};
  RowCall call(src, norm.dims, {&out, &src, add, if_defined(sum)});
  call.set_columns(weight, bias);
  const float width = call.plan.width, eps = norm.eps, offset = norm.weight_offset;
  with_floats_of(src, [&]<class T>(T, Stream stream) {
    if (norm.centered) return launch_rows<T>(call.plan, LayerNorm{statistics, width, eps}, stream);
    launch_rows<T>(call.plan, RmsNorm{statistics, width, eps, offset}, stream);
  });
  return {out, sum};
}

// The gradients of x, the weight and the bias, as far as they are wanted. `grad_of_sum` is added to the first.
inline std::array<Tensor, 3> norm_backward(const Norm& norm, const Tensor& grad, const Tensor* grad_of_sum,
                                           const Tensor& x, const Tensor* weight, Statistics statistics,
                                           std::array<bool, 3> wanted) {
  check_gradient(grad, x);
  if (grad_of_sum) check_gradient(*grad_of_sum, x);
  std::array<Tensor, 3> of;
  for (int i = 0; i < 3; ++i) {
    if (wanted[i]) of[i] = allocate(x.sizes().slice(i == 0 ? 0 : x.dim() - norm.dims), x);
    if (wanted[i] && x.numel() == 0) of[i].zero_();
  }
  if (x.numel() == 0 || wanted == std::array<bool, 3>{}) return of;

  RowCall call(x, norm.dims, {if_defined(of[0]), &x, &grad, grad_of_sum});
  call.set_columns(weight, nullptr);
  Tensor scratch;
  const ColumnSums sums{wanted[1] ? address_of(of[1]) : nullptr, wanted[2] ? address_of(of[2]) : nullptr,
                        [&](int64_t count) { return floats_of(scratch = allocate({count}, x, at::kFloat), x, count); }};
  with_floats_of(x, [&]<class T>(T, Stream stream) {
    const auto launch = [&](const auto& functor) {
      if (wanted[1] || wanted[2]) return launch_rows_and_columns<T>(call.plan, functor, sums, stream);
      launch_rows<T>(call.plan, functor, stream);
    };
    const float inverse_width = 1.0 / call.plan.width, offset = norm.weight_offset;
    if (norm.centered) return launch(NormBackward<true>{statistics, inverse_width});
    launch(NormBackward<false>{statistics, inverse_width, offset});
  });
  return of;
}

// Softmax of x, or with `grad` the gradient of the softmax whose result x is. It is contiguous, as torch's is.
inline Tensor softmax(const Tensor& x, int64_t dim, const Tensor* grad = nullptr) {
  check_floats(x, x);
  if (grad) check_gradient(*grad, x);
  dim = c10::maybe_wrap_dim(dim, x.dim());
  if (dim < x.dim() - 1) {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    const Tensor turned = grad ? grad->movedim(dim, -1) : Tensor();
    return contiguous_copy(softmax(x.movedim(dim, -1), -1, if_defined(turned)).movedim(-1, dim), x.sizes());
  }
  if (x.numel() == 0) return allocate(x.sizes(), x);
  width_of(x, x.dim() > 0);  // refuses a row that is too long, before there is a result to allocate
  const Tensor out = allocate(x.sizes(), x);
  const RowCall call(x, x.dim() > 0, {&out, &x, grad, nullptr}, false);
  with_floats_of(x, [&]<class T>(T, Stream stream) {
    if (grad) return launch_rows<T>(call.plan, SoftmaxBackward(), stream);
    launch_rows<T>(call.plan, Softmax(), stream);
  });
  return out;
}

// cos or sin as it meets x. One of (batch, position, width) serves all heads of (batch, head, position, width).
inline Tensor angles_for(const Tensor& x, const char* name, const Tensor& angles) {
  check_floats(x, angles);
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const Tensor met = x.dim() == 4 && angles.dim() == 3 ? angles.unsqueeze(1) : angles;
  TORCH_CHECK_VALUE(met.dim() > 0 && met.size(-1) == x.size(-1) && broadcasts_to(met, x), name, " has shape ",
                    angles.sizes(), ", but must be as wide as, and broadcastable to, a query or key of shape ",
                    x.sizes());
  return met;
}

inline std::array<Tensor, 2> rope(const Tensor& query, const Tensor& key, const Tensor& cos, const Tensor& sin,
                                  bool transposed) {
  check_floats(query, key);
  TORCH_CHECK_VALUE(query.dim() > 0 && query.dim() == key.dim() && query.size(-1) % 2 == 0 &&
                        query.size(-1) == key.size(-1),
                    "rope needs a query and a key of equal rank and one even width, but got shapes ", query.sizes(),
                    " and ", key.sizes());
  const Tensor cosines = angles_for(query, "cos", cos), sines = angles_for(query, "sin", sin);
  TORCH_CHECK_VALUE(broadcasts_to(cosines, key) && broadcasts_to(sines, key), "cos and sin have shapes ", cos.sizes(),
                    " and ", sin.sizes(), ", which are not broadcastable to a key of shape ", key.sizes());
  std::array<Tensor, 2> out;
  std::optional<RowCall> calls[2];
  int count = 0;
  for (int i = 0; i < 2; ++i) {
    const Tensor& x = i == 0 ? query : key;
    out[i] = allocate_like(x);
    if (out[i].stride(-1) != 1) out[i] = allocate(x.sizes(), x);
    const std::array<const Tensor*, kRowOperands> operands{&out[i], &x, &cosines, &sines};
    if (x.numel() > 0) calls[count++].emplace(x, 1, operands, false);
  }
  if (count == 0) return out;
  with_floats_of(query, [&]<class T>(T, Stream stream) {
    launch_rope<T>(calls[0]->plan, calls[1] ? &calls[1]->plan : nullptr, transposed, stream);
  });
  return out;
}

}  // namespace custom_ops
