// From tensors to a Plan, with the checks that every operation shares. All of them run before anything is written.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided_ops.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/FunctionRef.h>

#include <bitset>

#include "gpu.h"
#include "overlap.h"

namespace custom_ops {

using at::Scalar;
using at::ScalarType;
using at::Tensor;

enum class Action { kLaunch, kCheckOnly };

// The GPUs that the library has no code for, by index + 1. Set once, when it is loaded.
inline std::bitset<256> too_old;

inline bool is_too_old(c10::Device device) { return too_old[static_cast<uint8_t>(device.index() + 1)]; }

// Whether a mode, a transform or a tracer has to see this thread's calls.
inline bool is_intercepted() {
  return !c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_);
}

inline c10::DispatchKey autocast_key() {
  return c10::getAutocastRelatedKeySetFromBackend(c10::toBackendComponent(kDispatchKey)).highestPriorityTypeId();
}

// A dense tensor on the GPU whose memory holds its values: no subclass, wrapper or lazy negation.
inline bool is_plain(const Tensor& tensor) {
  static const c10::DispatchKeySet plain =
      c10::DispatchKeySet(kDispatchKey) |
      c10::getAutogradRelatedKeySetFromBackend(c10::toBackendComponent(kDispatchKey)) |
      c10::getAutocastRelatedKeySetFromBackend(c10::toBackendComponent(kDispatchKey));
  return plain.isSupersetOf(tensor.key_set());
}

inline void check_device(const Tensor& out, const Tensor& tensor) {
  for (const Tensor* each : {&tensor, &out}) {
    TORCH_CHECK_VALUE(is_gpu(each->device()), "custom_ops needs CUDA tensors, but got one on ", each->device());
    TORCH_CHECK_VALUE(each->layout() == at::kStrided && !each->is_nested(), "custom_ops needs dense tensors");
    TORCH_CHECK_VALUE(!is_too_old(each->device()), "custom_ops needs compute capability 8.0 or newer, but ",
                      each->device(), " is older");
  }
  TORCH_CHECK_VALUE(tensor.device() == out.device(), "custom_ops needs all tensors on the same GPU device, but got ",
                    out.device(), " and ", tensor.device());
}

inline void check_dtype(const Tensor& out, const Tensor& input) {
  TORCH_CHECK_TYPE(input.scalar_type() == out.scalar_type(), "custom_ops needs matching dtypes, but got ",
                   out.scalar_type(), " and ", input.scalar_type());
}

inline bool broadcasts_to(const Tensor& input, const Tensor& out) {
  const c10::IntArrayRef from = input.sizes(), to = out.sizes();
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(), [](int64_t a, int64_t b) { return a == 1 || a == b; });
}

// As empty_like does, in one step where it can.
inline Tensor allocate_like(const Tensor& model) {
  check_device(model, model);
  if (model.is_non_overlapping_and_dense()) {
    return at::_ops::empty_strided::redispatch(c10::DispatchKeySet(kDispatchKey), model.sym_sizes(),
                                               model.sym_strides(), model.scalar_type(), {}, model.device(), {});
  }
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  return at::empty_like(model);
}

// `out` must not be empty, and the inputs must broadcast to it.
inline Plan make_plan(const Tensor& out, c10::ArrayRef<const Tensor*> inputs, bool indexed) {
  Plan plan;
  plan.operands = 1;
  plan.element_bytes = out.element_size();
  plan.indexed = indexed;
  plan.first_index = 0;
  plan.rank = 0;
  plan.data[0] = static_cast<char*>(out.mutable_data_ptr());
  for (const Tensor* input : inputs) {
    plan.data[plan.operands++] = static_cast<char*>(const_cast<void*>(input->const_data_ptr()));
  }
  for (int k = 0; k < plan.operands; ++k) TORCH_CHECK_VALUE(plan.data[k], "a tensor's storage has been freed");
  for (int64_t d = -1; d >= -out.dim(); --d) {
    if (out.size(d) == 1) continue;
    Dim& dim = plan.dims[plan.rank++] = {out.size(d), {out.stride(d)}};
    int k = 1;
    for (const Tensor* input : inputs) {
      dim.stride[k++] = d < -input->dim() || input->size(d) == 1 ? 0 : input->stride(d);
    }
  }
  collapse(plan);
  return plan;
}

inline void check_writable(const Tensor& out, const Plan& plan) {
  TORCH_CHECK_VALUE(!output_overlaps_itself(plan), "custom_ops needs a writable output, but this one is expanded or ",
                    "overlaps itself: shape ", out.sizes(), ", strides ", out.strides());
}

// Calls `start` with the plan and the stream, on the tensors' device. The caller has checked devices and dtypes.
inline void with_checked_plan(Action action, const Tensor& out, c10::ArrayRef<const Tensor*> inputs, bool indexed,
                              c10::function_ref<void(const Plan&, Stream)> start) {
  for (const Tensor* input : inputs) {
    TORCH_CHECK_VALUE(broadcasts_to(*input, out), "a source of shape ", input->sizes(),
                      " is not broadcastable to an output of shape ", out.sizes());
  }
  if (out.numel() == 0) return;
  const Plan plan = make_plan(out, inputs, indexed);
  check_writable(out, plan);
  for (int k = 1; k < plan.operands; ++k) {
    TORCH_CHECK_VALUE(!partly_overlaps_output(plan, k), "the output partly overlaps a source. ",
                      "It may be the very same view, or share no memory with it: clone() the source first");
  }
  if (action == Action::kCheckOnly) return;
  const c10::DeviceGuard guard(out.device());
  start(plan, current_stream(out.device()));
}

// out = functor(inputs...), element by element.
template <class T, class Functor, class... Inputs>
void apply_functor(Action action, const Functor& functor, const Tensor& out, const Inputs&... inputs) {
  static_assert(sizeof...(inputs) == Functor::kInputs);
  with_checked_plan(action, out, {&inputs...}, kIsIndexed<Functor>,
                    [&](const Plan& plan, Stream stream) { launch<T>(plan, functor, stream); });
}

inline bool is_float(ScalarType dtype) { return dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16; }

template <class... Inputs>
void check_floats(const Tensor& out, const Inputs&... inputs) {
  (check_device(out, inputs), ...);
  (check_dtype(out, inputs), ...);
  TORCH_CHECK_TYPE(is_float(out.scalar_type()), "unsupported dtype ", out.scalar_type(),
                   ": this operation takes float16, bfloat16 and float32");
}

// What is added to a source, or multiplies its result.
inline void check_operand(const char* name, const Tensor& operand, const Tensor& src) {
  check_floats(src, operand);
  TORCH_CHECK_VALUE(broadcasts_to(operand, src), name, " has shape ", operand.sizes(),
                    ", which is not broadcastable to the source's ", src.sizes());
}

template <class Functor, class... Inputs>
void apply_to_floats(Action action, const Functor& functor, const Tensor& out, const Inputs&... inputs) {
  check_floats(out, inputs...);
  if (out.scalar_type() == at::kFloat) return apply_functor<float>(action, functor, out, inputs...);
  if (out.scalar_type() == at::kHalf) return apply_functor<__half>(action, functor, out, inputs...);
  apply_functor<__nv_bfloat16>(action, functor, out, inputs...);
}

// Calls `visit` with a zero of the unsigned integer type that is as wide as the tensor's elements.
template <class Visit>
void with_bits_of(const Tensor& tensor, const Visit& visit) {
  if (tensor.element_size() == 1) return visit(uint8_t{});
  if (tensor.element_size() == 2) return visit(uint16_t{});
  if (tensor.element_size() == 4) return visit(uint32_t{});
  visit(uint64_t{});
}

}  // namespace custom_ops
