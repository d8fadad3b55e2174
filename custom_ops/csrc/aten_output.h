// The output of one of aten's calls, with the shape, the strides, the warnings and the errors that torch gives it.
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/ops/empty_ops.h>

#include "tensors.h"

namespace custom_ops::aten {

// Whether `tensor` is one that the kernels can use along with `like`.
inline bool goes_with(const Tensor& tensor, const Tensor& like) {
  return is_plain(tensor) && tensor.device() == like.device() && tensor.scalar_type() == like.scalar_type();
}

class Output {
 public:
  explicit Output(const Tensor* given) : given_(given) {}

  const Tensor& given() const { return *given_; }

  // For a form that makes its results itself.
  bool give(std::array<Tensor, 3> results) {
    std::tie(made_, others_[0], others_[1]) = std::tuple_cat(std::move(results));
    return true;
  }

  template <class Result>
  Result take_made() {
    if constexpr (std::is_same_v<Result, Tensor>) {
      return std::move(made_);
    } else if constexpr (std::tuple_size_v<Result> == 2) {
      return {made_, others_[0]};
    } else {
      return {made_, others_[0], others_[1]};
    }
  }

  bool takes_floats(const Tensor& src) const {
    if (!is_plain(src) || !is_float(src.scalar_type()) || is_too_old(src.device())) return false;
    return !given_ || goes_with(*given_, src);
  }

  // For these inputs, in the order in which torch's kernel names them. torch's iterator takes longer than the rest of
  // a call does, so it is asked only where the answer is not plain.
  const Tensor& shaped_for(const Tensor& first, const Tensor* second = nullptr) {
    if (is_plain(first) && first.dim() > 0 && first.numel() > 0 && (!second || broadcasts_to(*second, first))) {
      if (given_) {
        if (given_->sizes() == first.sizes() && is_apart(first) && (!second || is_apart(*second))) return *given_;
      } else if (const auto format = evident_format(first, second ? *second : first)) {
        made_ = at::_ops::empty_memory_format::redispatch(c10::DispatchKeySet(kDispatchKey), first.sym_sizes(),
                                                          first.scalar_type(), {}, first.device(), {}, format);
        return made_;
      }
    }
    Tensor out = given_ ? *given_ : Tensor();
    made_ = (second ? at::TensorIterator::binary_op(out, first, *second) : at::TensorIterator::unary_op(out, first))
                .output();
    return made_;
  }

 private:
  bool is_apart(const Tensor& input) const { return input.is_same(*given_) || !input.is_alias_of(*given_); }

  static std::optional<at::MemoryFormat> evident_format(const Tensor& first, const Tensor& second) {
    if (first.sizes() == second.sizes()) {
      for (const auto format : {at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast}) {
        if (first.is_contiguous(format) && second.is_contiguous(format)) return format;
      }
    }
    // The first input settles the order of the dimensions, unless two of its strides tie.
    int64_t stride = 1;
    for (int64_t d = first.dim() - 1; d >= 0; stride *= first.size(d--)) {
      if (first.stride(d) != stride || (d > 0 && first.size(d) == 1)) return std::nullopt;
    }
    return at::MemoryFormat::Contiguous;
  }

  const Tensor* given_;  // null in the functional form
  Tensor made_, others_[2];
};

}  // namespace custom_ops::aten
