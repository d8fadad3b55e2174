// The backward passes as autograd's node runs them: by a kernel, or by an operator where torch has to see the call.
#pragma once

#include "autograd.h"
#include "row_ops.h"

namespace custom_ops {

using Gradients = autograd::variable_list;

inline c10::IValue or_none(const Tensor& tensor) { return tensor.defined() ? c10::IValue(tensor) : c10::IValue(); }

inline Gradients dispatched(const char* name, const char* suffix, torch::jit::Stack stack) {
  c10::Dispatcher::singleton().findSchemaOrThrow(c10::str("custom_ops::", name, suffix).c_str(), "").callBoxed(stack);
  Gradients results;
  for (c10::IValue& each : stack) results.push_back(std::move(each).toTensor());
  return results;
}

// Of src, add and mul.
inline Gradients activation_gradients(const Backprop& call, const Gradients& grads) {
  const Activation& activation = activations[call.row];
  const auto& [x, add, mul] = call.saved;
  if (call.direct && mul.defined()) {
    const auto [of_x, of_mul] = gated_backward(activation.functor(call.values), grads[0], x, if_defined(add), mul);
    return {of_x, of_x, of_mul};
  }
  if (call.direct) return Gradients(2, activated(activation.functor(call.values), x, &grads[0], if_defined(add)));

  torch::jit::Stack stack{grads[0], x};
  for (size_t i = 0; i < activation.parameters.size(); ++i) {
    const auto& words = activation.parameters[i].words;
    stack.push_back(words.empty() ? c10::IValue(call.values[i]) : c10::IValue(std::string(words[call.values[i]])));
  }
  stack.push_back(or_none(add));
  if (mul.defined()) stack.push_back(mul);
  const Gradients of = dispatched(call.name, mul.defined() ? "_gated_backward" : "_backward", std::move(stack));
  return {of[0], of[0], of.back()};
}

// Our operators keep a norm's statistics in one tensor: a row of rstd and, for layer_norm, a row of means.
inline Statistics unpacked(const Norm& norm, const Tensor& statistics, const Tensor& x) {
  const int64_t rows = rows_of(x, norm.dims);
  float* rstd = floats_of(statistics, x, (1 + norm.centered) * rows);
  return {rstd, norm.centered ? rstd + rows : nullptr};
}

inline Values as_values(const Norm& norm) {
  return {static_cast<double>(norm.centered), static_cast<double>(norm.dims), norm.eps, norm.weight_offset};
}

// Of src, add, weight and bias.
inline Gradients norm_gradients(const Backprop& call, const Gradients& grads) {
  const Norm norm{call.values[0] != 0, static_cast<int64_t>(call.values[1]), call.values[2], call.values[3]};
  const auto& [x, weight, statistics] = call.saved;
  const Tensor grad_of_sum = grads.size() > 1 ? grads[1] : Tensor();
  if (!grads[0].defined()) return {grad_of_sum, grad_of_sum};
  const std::array<bool, 3> wanted{call.needed[0] || call.needed[1], call.needed[2], call.needed[3]};
  if (call.direct) {
    const auto of = norm_backward(norm, grads[0], if_defined(grad_of_sum), x, if_defined(weight),
                                  unpacked(norm, statistics, x), wanted);
    return {of[0], of[0], of[1], of[2]};
  }
  const Gradients of = dispatched(call.name, "_backward",
                                  {grads[0], or_none(grad_of_sum), x, norm.dims, or_none(weight), statistics, norm.eps,
                                   norm.weight_offset, wanted[0], wanted[1], wanted[2]});
  return {of[0], of[0], of[1], of[2]};
}

inline Gradients softmax_gradients(const Backprop& call, const Gradients& grads) {
  const int64_t dim = call.values[0];
  if (call.direct) return {softmax(call.saved[0], dim, &grads[0])};
  return dispatched(call.name, "_backward", {grads[0], call.saved[0], dim});
}

// Of the query and the key.
inline Gradients rope_gradients(const Backprop& call, const Gradients& grads) {
  const Tensor &of_query = grads[!grads[0].defined()], &of_key = grads[grads[1].defined()];
  const Tensor &cos = call.saved[0], &sin = call.saved[1];
  Gradients of;
  if (call.direct) {
    for (const Tensor& each : rope(of_query, of_key, cos, sin, true)) of.push_back(each);
  } else {
    of = dispatched(call.name, "", {of_query, of_key, cos, sin, true});
  }
  return {grads[0].defined() ? of[0] : Tensor(), grads[1].defined() ? of[1] : Tensor()};
}

}  // namespace custom_ops
