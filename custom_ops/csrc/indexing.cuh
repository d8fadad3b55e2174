// From a position to each operand's offset. Both fit in 32 bits: see for_each_part.
#pragma once

#include <bit>

#include "gpu.cuh"

namespace custom_ops {

inline uint32_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int ceil_log2(uint32_t value) { return std::bit_width(value - 1); }

template <class Kernel>
void start(const Kernel& kernel, Stream stream) {
  uint32_t threads = Kernel::kThreads;
  if constexpr (requires { kernel.threads; }) threads = kernel.threads;
  launch_blocks(kernel, kernel.blocks(), threads, stream);
}

// Division of numbers below 2^31 by a multiplication (Granlund and Montgomery).
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(uint32_t value) : value_(value), shift_(ceil_log2(value)) {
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

  explicit Pointers(const Plan& plan) {
    for (int k = 0; k < kOperands; ++k) at[k] = reinterpret_cast<T*>(plan.data[k]);
  }
};

template <int kOperands>
struct Offsets {
  uint32_t at[kOperands];

  DEVICE void advance(uint32_t count, const Offsets& stride) {
#pragma unroll
    for (int k = 0; k < kOperands; ++k) at[k] += count * stride.at[k];
  }
};

template <int kOperands>
Offsets<kOperands> strides_of(const Dim& dim) {
  Offsets<kOperands> strides;
  std::copy_n(dim.stride, kOperands, strides.at);
  return strides;
}

// Walks the dimensions of a plan that the kernel does not walk itself.
template <int kOperands>
class Indexer {
 public:
  OUT_OF_LINE explicit Indexer(const Plan& plan, int skipped = -1, int also_skipped = -1) {
    const Dim* outer = nullptr;
    for (int d = 0; d < plan.rank; ++d) {
      if (d == skipped || d == also_skipped) continue;
      if (outer) inner_[inner_rank_++] = {Divisor(outer->size), strides_of<kOperands>(*outer)};
      outer = &plan.dims[d];
    }
    if (outer) outermost_ = strides_of<kOperands>(*outer);
  }

  // Several positions at once, so that each axis is fetched once. It uses them up.
  template <int kCount>
  DEVICE void locate(uint32_t (&position)[kCount], Offsets<kOperands> (&offsets)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) offsets[i] = {};
#pragma unroll 1
    for (int d = 0; d < inner_rank_; ++d) {
      const Axis axis = inner_[d];
#pragma unroll
      for (int i = 0; i < kCount; ++i) offsets[i].advance(axis.size.divide(position[i]), axis.stride);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) offsets[i].advance(position[i], outermost_);
  }

  DEVICE Offsets<kOperands> locate(uint32_t position) const {
    uint32_t positions[] = {position};
    Offsets<kOperands> offsets[1];
    locate(positions, offsets);
    return offsets[0];
  }

 private:
  struct Axis {
    Divisor size;
    Offsets<kOperands> stride;
  };

  static constexpr int kMaxRank = 30;  // every dimension has two elements or more
  static_assert(tuning::kMaxElementsPerLaunch <= int64_t{1} << kMaxRank);

  int inner_rank_ = 0;
  Offsets<kOperands> outermost_{};  // needs no division
  Axis inner_[kMaxRank - 1];
};

}  // namespace custom_ops
