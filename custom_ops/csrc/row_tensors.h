// From tensors to a RowPlan. A row is a tensor's last `dims` dimensions.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_ops.h>

#include "tensors.h"

namespace custom_ops {

inline const Tensor* if_defined(const Tensor& tensor) { return tensor.defined() ? &tensor : nullptr; }

inline Tensor allocate(c10::IntArrayRef sizes, const Tensor& like, std::optional<ScalarType> dtype = {}) {
  return at::_ops::empty_memory_format::redispatch(c10::DispatchKeySet(kDispatchKey),
                                                   c10::fromIntArrayRefUnchecked(sizes),
                                                   dtype.value_or(like.scalar_type()), {}, like.device(), {}, {});
}

inline char* address_of(const Tensor& tensor) {
  const void* address = tensor.const_data_ptr();
  TORCH_CHECK_VALUE(address, "a tensor's storage has been freed");
  return static_cast<char*>(const_cast<void*>(address));
}

// Of `sizes`, to which the tensor is broadcast.
inline Tensor contiguous_copy(const Tensor& tensor, c10::IntArrayRef sizes) {
  const Tensor copy = allocate(sizes, tensor);
  apply_to_floats(Action::kLaunch, AddNumber{1, -0.0f, false}, copy, tensor);  // adding -0 changes no value
  return copy;
}

inline int64_t width_of(const Tensor& tensor, int64_t dims) {
  const int64_t width = c10::multiply_integers(tensor.sizes().slice(tensor.dim() - dims));
  TORCH_CHECK_VALUE(width <= kMaxWidth, "custom_ops takes rows of at most 2^30 elements, but these have ", width);
  return width;
}

// A plan with the copies that it reads: those of inputs whose elements do not follow one another within a row.
class RowCall {
 public:
  // `like` gives the shape, and must not be empty. An operand that is null is absent; the others broadcast to `like`.
  RowCall(const Tensor& like, int64_t dims, std::array<const Tensor*, kRowOperands> operands, bool numbered = true)
      : like_(like), dims_(dims) {
    Plan& rows = plan.rows;
    plan.width = width_of(like, dims);
    rows.operands = kRowOperands;
    rows.element_bytes = like.element_size();
    rows.indexed = numbered;
    rows.first_index = 0;
    rows.rank = 0;
    for (int k = 0; k < kRowOperands; ++k) {
      if (operands[k]) operands[k] = &in_rows(*operands[k]);
      rows.data[k] = operands[k] ? address_of(*operands[k]) : nullptr;
    }
    for (int64_t d = -dims - 1; d >= -like.dim(); --d) {
      if (like.size(d) == 1) continue;
      Dim& dim = rows.dims[rows.rank++] = {like.size(d), {}};
      for (int k = 0; k < kRowOperands; ++k) {
        if (operands[k] && d >= -operands[k]->dim() && operands[k]->size(d) > 1) dim.stride[k] = operands[k]->stride(d);
      }
    }
    collapse(rows);
  }

  void set_columns(const Tensor* weight, const Tensor* bias) {
    if (weight) plan.weight = address_of(in_rows(*weight));
    if (bias) plan.bias = address_of(in_rows(*bias));
  }

  RowPlan plan;

 private:
  const Tensor& in_rows(const Tensor& tensor) {
    bool dense = tensor.dim() >= dims_;
    for (int64_t d = -1, stride = 1; dense && d >= -dims_; stride *= like_.size(d--)) {
      dense = tensor.size(d) == like_.size(d) && (tensor.size(d) == 1 || tensor.stride(d) == stride);
    }
    if (dense) return tensor;

    // A row that repeats, as in the gradient of a sum, is copied once.
    at::DimVector sizes(like_.sizes().slice(like_.dim() - std::max(tensor.dim(), dims_)));
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    Tensor source = tensor;
    for (int64_t d = 0; d < tensor.dim() - dims_; ++d) {
      if (tensor.stride(d) == 0) source = source.narrow(d, 0, 1);
      sizes[d] = source.size(d);
    }
    return copies_[copied_++] = contiguous_copy(source, sizes);
  }

  const Tensor& like_;
  const int64_t dims_;
  Tensor copies_[kRowOperands + 2];
  int copied_ = 0;
};

// Calls `start` with a zero of the tensor's element type and the stream, on its device.
template <class Start>
void with_floats_of(const Tensor& tensor, const Start& start) {
  const c10::DeviceGuard guard(tensor.device());
  const Stream stream = current_stream(tensor.device());
  if (tensor.scalar_type() == at::kFloat) return start(float(), stream);
  if (tensor.scalar_type() == at::kHalf) return start(__half(), stream);
  start(__nv_bfloat16(), stream);
}

}  // namespace custom_ops
