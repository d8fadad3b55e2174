// What an elementwise call has to visit, in the fewest dimensions, and which kernel suits that. No torch, no CUDA.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tuning.h"

namespace custom_ops {

inline constexpr int kVectorBytes = 16;
inline constexpr int kMaxOperands = 3;  // the output, then the inputs

struct Dim {
  int64_t size;
  int64_t stride[kMaxOperands];  // in elements
};

struct Plan {
  int operands;
  int element_bytes;
  bool indexed;         // values depend on their position, so the dimensions keep their order
  int64_t first_index;  // the position of this plan's first element in the whole call
  char* data[kMaxOperands];
  int rank;
  Dim dims[64];  // innermost first; none of size 1 unless it is alone, so a 64-bit count needs no more

  int64_t count() const {
    int64_t count = 1;
    for (int d = 0; d < rank; ++d) count *= dims[d].size;
    return count;
  }

  int lanes() const { return kVectorBytes / element_bytes; }
  int misalignment(int operand) const { return reinterpret_cast<uintptr_t>(data[operand]) % kVectorBytes; }

  // Whether every line of an operand along one dimension starts on a vector's boundary.
  bool lines_aligned(int operand, int along) const {
    for (int d = 0; d < rank; ++d) {
      if (d != along && dims[d].stride[operand] % lanes() != 0) return false;
    }
    return misalignment(operand) == 0;
  }
};

// Orders the dimensions as the output lies in memory, and merges neighbours that every operand crosses in one stride.
inline void collapse(Plan& plan) {
  if (plan.rank == 0) plan.dims[plan.rank++] = {1, {1, 1, 1}};
  if (!plan.indexed) {
    std::sort(plan.dims, plan.dims + plan.rank, [](const Dim& a, const Dim& b) { return a.stride[0] < b.stride[0]; });
  }
  int last = 0;
  for (int d = 1; d < plan.rank; ++d) {
    Dim& inner = plan.dims[last];
    bool merges = true;
    for (int k = 0; k < plan.operands; ++k) merges &= plan.dims[d].stride[k] == inner.size * inner.stride[k];
    if (merges) {
      inner.size *= plan.dims[d].size;
    } else {
      plan.dims[++last] = plan.dims[d];
    }
  }
  plan.rank = last + 1;
}

// Calls `visit` with parts of the plan that are small enough for 32-bit counts. Offsets stay 64-bit.
template <class Visit>
void for_each_part(const Plan& plan, const Visit& visit) {
  const int64_t count = plan.count();
  if (count <= tuning::kMaxElementsPerLaunch) return visit(plan);
  const Dim& outer = plan.dims[plan.rank - 1];
  const int64_t cuts[] = {0, outer.size / 2, outer.size};
  for (int half = 0; half < 2; ++half) {
    Plan part = plan;
    part.dims[plan.rank - 1].size = cuts[half + 1] - cuts[half];
    if (part.dims[plan.rank - 1].size == 1) --part.rank;
    part.first_index += cuts[half] * (count / outer.size);
    for (int k = 0; k < plan.operands; ++k) part.data[k] += cuts[half] * outer.stride[k] * plan.element_bytes;
    for_each_part(part, visit);
  }
}

enum class Path { kFlat, kRows, kVectorTiles, kElementTiles, kElements };

// The dimension along which the inputs that cross the output's rows are contiguous, or 0 if they share none.
inline int transposed_dim(const Plan& plan) {
  for (int d = 1; d < plan.rank; ++d) {
    bool any = false, all = true;
    for (int k = 1; k < plan.operands; ++k) {
      if (plan.dims[0].stride[k] <= 1) continue;
      any = true;
      all &= plan.dims[d].stride[k] == 1;
    }
    if (any && all) return d;
  }
  return 0;
}

inline bool tiles_hold_whole_vectors(const Plan& plan, int y) {
  for (int k = 0; k < plan.operands; ++k) {
    const int64_t stride = plan.dims[0].stride[k];
    if (stride != 0 && !plan.lines_aligned(k, stride == 1 ? 0 : y)) return false;
  }
  return plan.dims[0].size % plan.lanes() == 0 && plan.dims[y].size % plan.lanes() == 0;
}

inline bool rows_hold_whole_vectors(const Plan& plan) {
  return plan.dims[0].size % plan.lanes() == 0 && plan.lines_aligned(0, 0);
}

inline Path choose_path(const Plan& plan) {
  const Dim& row = plan.dims[0];
  if (row.stride[0] != 1) return Path::kElements;

  bool flat = plan.rank == 1;
  int64_t widest_step = 0;
  for (int k = 1; k < plan.operands; ++k) {
    flat &= row.stride[k] == 1 && plan.misalignment(k) == plan.misalignment(0);
    widest_step = std::max(widest_step, row.stride[k]);
  }
  if (flat) return Path::kFlat;
  if (plan.indexed) return Path::kElements;

  const int y = transposed_dim(plan);
  if (y != 0 && std::min(row.size, plan.dims[y].size) >= tuning::kMinTileSide) {
    return tiles_hold_whole_vectors(plan, y) ? Path::kVectorTiles : Path::kElementTiles;
  }
  const bool long_rows = row.size >= tuning::kMinVectorsInRaggedRow * plan.lanes() || rows_hold_whole_vectors(plan);
  return long_rows && widest_step <= 2 ? Path::kRows : Path::kElements;
}

}  // namespace custom_ops
