// The norms, softmax and rope as Python calls them. No results at all mean that the call needs the dispatcher.
#pragma once

#include "derivatives.h"
#include "reader.h"

namespace custom_ops {

using Results = c10::SmallVector<Tensor, 3>;
using Optional = const Tensor*;

// An operator always returns tensors, so an empty one stands for what it has not computed.
inline Results all_defined(Results results, const Tensor& like) {
  for (Tensor& each : results) {
    if (!each.defined()) each = allocate({0}, like);
  }
  return results;
}

// A user gets the result, and the sum if there is one. The operator has both, and the statistics.
template <bool kCentered>
Results call_norm(Reader& reader, const Tensor& src, const at::DimVector& shape, const Optional& weight,
                  const Optional& bias, const std::optional<double>& eps, const Optional& add, const double& offset) {
  const char* name = kCentered ? "layer_norm" : "rms_norm";
  reader.mind_autocast(name);
  if (!reader.servable || (kCentered && !eps)) return {};
  TORCH_CHECK_VALUE(kCentered ? offset == 0 : !bias, "only layer_norm has a bias, and only rms_norm a weight_offset");
  TORCH_CHECK_VALUE(weight || offset == 0, "weight_offset needs a weight");
  check_norm(src, shape, weight, bias);
  const Norm norm{kCentered, static_cast<int64_t>(shape.size()), eps.value_or(FLT_EPSILON), offset};
  const bool keeps = reader.needs_gradient || reader.caller != Caller::kUser;
  const Tensor statistics = keeps ? allocate({1 + kCentered, rows_of(src, norm.dims)}, src, at::kFloat) : Tensor();
  if (keeps && src.numel() == 0) statistics.zero_();
  const auto [out, sum] =
      normalize(norm, src, weight, bias, add, keeps ? unpacked(norm, statistics, src) : Statistics{});
  if (reader.caller != Caller::kUser) return all_defined({out, sum, statistics}, src);
  if (reader.needs_gradient) {
    record(norm_gradients, name, 0, as_values(norm), {&src, add, weight, bias}, {&out, if_defined(sum)},
           {add ? &sum : &src, weight, &statistics});
  }
  return add ? Results{out, sum} : Results{out};
}

template <bool kCentered>
Results call_norm_backward(Reader&, const Tensor& grad, const Optional& grad_of_sum, const Tensor& x,
                           const int64_t& dims, const Optional& weight, const Tensor& statistics, const double& eps,
                           const double& offset, const bool& of_x, const bool& of_weight, const bool& of_bias) {
  TORCH_CHECK_VALUE(dims > 0 && dims <= x.dim(), "cannot normalize ", dims, " dimensions of ", x.dim());
  TORCH_CHECK_VALUE(kCentered || !of_bias, "rms_norm has no bias");
  check_norm(x, x.sizes().slice(x.dim() - dims), weight, nullptr);
  const Norm norm{kCentered, dims, eps, offset};
  const Tensor packed = statistics.contiguous();
  const auto of =
      norm_backward(norm, grad, grad_of_sum, x, weight, unpacked(norm, packed, x), {of_x, of_weight, of_bias});
  return all_defined({of[0], of[1], of[2]}, x);
}

inline Results call_softmax(Reader& reader, const Tensor& src, const int64_t& dim) {
  reader.mind_autocast("softmax", "int");
  if (!reader.servable) return {};
  const Tensor out = softmax(src, dim);
  if (reader.needs_gradient) {
    record(softmax_gradients, "softmax", 0, {static_cast<double>(dim)}, {&src}, {&out}, {&out});
  }
  return {out};
}

inline Results call_softmax_backward(Reader&, const Tensor& grad, const Tensor& result, const int64_t& dim) {
  return {softmax(result, dim, &grad)};
}

inline Results call_rope(Reader& reader, const Tensor& query, const Tensor& key, const Tensor& cos, const Tensor& sin,
                         const bool& transposed) {
  if (reader.needs_gradient && (cos.requires_grad() || sin.requires_grad() || transposed)) return {};
  const auto [turned_query, turned_key] = rope(query, key, cos, sin, transposed);
  if (reader.needs_gradient) {
    record(rope_gradients, "rope", 0, {}, {&query, &key}, {&turned_query, &turned_key}, {&cos, &sin});
  }
  return {turned_query, turned_key};
}

}  // namespace custom_ops
