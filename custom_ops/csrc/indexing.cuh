// From a 32-bit position to each operand's 64-bit offset.
#pragma once

#include "gpu.cuh"

namespace custom_ops {

inline uint32_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Division of numbers below 2^31 by a multiplication (Granlund and Montgomery).
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(uint32_t value) : value_(value), shift_(0) {
    while ((uint64_t{1} << shift_) < value) ++shift_;
    magic_ = (((uint64_t{1} << shift_) - value) << 32) / value + 1;
  }

  // Leaves the quotient in `n`, and returns the remainder.
  DEVICE uint32_t divide(uint32_t& n) const {
    const uint32_t quotient = (static_cast<uint32_t>(uint64_t{n} * magic_ >> 32) + n) >> shift_;
    const uint32_t remainder = n - quotient * value_;
    n = quotient;
    return remainder;
  }

 private:
  uint32_t value_, shift_, magic_;
};

template <class T, int kOperands>
struct Pointers {
  T* at[kOperands];

  Pointers() = default;
  explicit Pointers(const Plan& plan) {
    for (int k = 0; k < kOperands; ++k) at[k] = reinterpret_cast<T*>(plan.data[k]);
  }
};

// Walks the dimensions of a plan that the kernel does not walk itself.
template <class T, int kOperands>
class Indexer {
 public:
  Indexer(const Plan& plan, int skipped = -1, int also_skipped = -1) : base_(plan) {
    for (int d = 0; d < plan.rank; ++d) {
      if (d == skipped || d == also_skipped) continue;
      Axis& axis = rank_ == 0 ? first_ : others_[rank_ - 1];
      axis.size = Divisor(plan.dims[d].size);
      std::copy_n(plan.dims[d].stride, kOperands, axis.stride);
      ++rank_;
    }
  }

  DEVICE Pointers<T, kOperands> operator[](uint32_t position) const {
    Pointers<T, kOperands> pointers = base_;
    advance(pointers, first_, position);
#pragma unroll 1
    for (int d = 1; d < rank_; ++d) advance(pointers, others_[d - 1], position);
    return pointers;
  }

 private:
  struct Axis {
    Divisor size;
    int64_t stride[kOperands];
  };

  static DEVICE void advance(Pointers<T, kOperands>& pointers, const Axis& axis, uint32_t& position) {
    const uint32_t index = axis.size.divide(position);
#pragma unroll
    for (int k = 0; k < kOperands; ++k) pointers.at[k] += index * axis.stride[k];
  }

  static constexpr int kMaxRank = 30;  // every dimension has two elements or more
  static_assert(tuning::kMaxElementsPerLaunch <= int64_t{1} << kMaxRank);

  Pointers<T, kOperands> base_;
  int rank_ = 0;
  Axis first_{Divisor(1), {}};  // apart from the others, so that the usual case needs no loop
  Axis others_[kMaxRank - 1];
};

}  // namespace custom_ops
