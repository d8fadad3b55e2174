// What a call that works row by row has to visit. No torch.
#pragma once

#include "plan.h"

namespace custom_ops {

// The tensors that have a row for each of the call's. One that a call lacks has a null address.
enum RowOperand {
  kResult,
  kSource,
  kSecond,  // forward: what is added to the source; backward: the result's gradient; rope: the cosines
  kThird,   // forward: where that sum goes; backward: the sum's gradient; rope: the sines
  kRowOperands
};

// Kernels count the columns in 32 bits.
inline constexpr int64_t kMaxWidth = int64_t{1} << 30;

struct RowPlan {
  Plan rows;  // where each row starts; its elements follow one another from there
  int64_t width;
  const void* weight = nullptr;  // these two have one row for all
  const void* bias = nullptr;

  // Whether every row can be cut into this many equal pieces of whole, aligned vectors.
  bool holds_whole_vectors(int pieces = 1) const {
    uintptr_t bits = reinterpret_cast<uintptr_t>(weight) | reinterpret_cast<uintptr_t>(bias);
    bits |= width / pieces * rows.element_bytes;
    for (int k = 0; k < kRowOperands; ++k) {
      bits |= reinterpret_cast<uintptr_t>(rows.data[k]);
      for (int d = 0; d < rows.rank; ++d) {
        if (rows.dims[d].size > 1) bits |= rows.dims[d].stride[k] * rows.element_bytes;
      }
    }
    return bits % kVectorBytes == 0;
  }
};

}  // namespace custom_ops
