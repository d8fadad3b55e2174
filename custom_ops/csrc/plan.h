// What an elementwise call has to visit, in the fewest dimensions, and which kernel suits that. No torch.
#pragma once

#include <algorithm>
#include <cstdint>

#include "scalar_math.h"
#include "tuning.h"

namespace custom_ops {

inline constexpr int kWarp = 32;
inline constexpr int kVectorBytes = 16;
inline constexpr int kSectorBytes = 32;
inline constexpr int kCacheLineBytes = 128;
inline constexpr int kMaxOperands = 6;  // the output, then the inputs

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

  int64_t last_offset(int operand) const {
    int64_t offset = 0;
    for (int d = 0; d < rank; ++d) offset += (dims[d].size - 1) * dims[d].stride[operand];
    return offset;
  }

  int lanes() const { return kVectorBytes / element_bytes; }
  int misalignment(int operand) const { return reinterpret_cast<uintptr_t>(data[operand]) % kVectorBytes; }

  // Whether every line of an operand along one dimension starts at a multiple of `bytes`, a power of two.
  bool lines_aligned(int operand, int along, int bytes = kVectorBytes) const {
    uintptr_t bits = reinterpret_cast<uintptr_t>(data[operand]);
    for (int d = 0; d < rank; ++d) bits |= d == along ? 0 : dims[d].stride[operand] * element_bytes;
    return (bits & (bytes - 1)) == 0;
  }
};

// Orders the dimensions as the output lies in memory, and merges neighbours that every operand crosses in one stride.
OUT_OF_LINE inline void collapse(Plan& plan) {
  if (plan.rank == 0) plan.dims[plan.rank++] = {1, {1, 1, 1, 1, 1, 1}};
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

// The dimension to halve so that counts and offsets come to fit in 32 bits, or -1 if they do.
OUT_OF_LINE inline int dim_to_split(const Plan& plan) {
  int widest = 0;
  int64_t widest_reach = 0, largest_offset = 0;
  for (int k = 0; k < plan.operands; ++k) {
    for (int d = 0; d < plan.rank; ++d) {
      const int64_t reach = (plan.dims[d].size - 1) * plan.dims[d].stride[k];
      if (reach > widest_reach) widest = d, widest_reach = reach;
    }
    largest_offset = std::max(largest_offset, plan.last_offset(k));
  }
  if (plan.count() <= tuning::kMaxElementsPerLaunch && largest_offset <= tuning::kMaxOffsetPerLaunch) return -1;
  return plan.indexed ? plan.rank - 1 : widest;  // only the outermost leaves positions consecutive
}

// Calls `visit` with parts of the plan that one launch can take.
template <class Visit>
void for_each_part(const Plan& plan, const Visit& visit) {
  const int d = dim_to_split(plan);
  if (d < 0) return visit(plan);
  const Dim& dim = plan.dims[d];
  const int64_t grain = dim.size > 2 * kCacheLineBytes ? kCacheLineBytes : 1;  // keeps the second half aligned
  const int64_t cuts[] = {0, dim.size / 2 / grain * grain, dim.size};
  for (int half = 0; half < 2; ++half) {
    Plan part = plan;
    part.dims[d].size = cuts[half + 1] - cuts[half];
    if (part.dims[d].size == 1) {
      std::copy(plan.dims + d + 1, plan.dims + part.rank--, part.dims + d);
      collapse(part);
    }
    part.first_index += cuts[half] * (plan.count() / dim.size);
    for (int k = 0; k < plan.operands; ++k) part.data[k] += cuts[half] * dim.stride[k] * plan.element_bytes;
    for_each_part(part, visit);
  }
}

enum class Path { kFlat, kWholeRows, kRaggedRows, kVectorTiles, kNarrowTiles, kRaggedTiles, kElementTiles, kElements };

// The dimension along which the inputs that cross the output's rows are contiguous, or 0 if they share none.
OUT_OF_LINE inline int transposed_dim(const Plan& plan) {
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

inline bool fills_ragged_tiles(const Plan& plan, int y) {
  return plan.dims[0].size * plan.element_bytes >= tuning::kMinRowBytesOfRaggedTiles &&
         plan.dims[y].size >= tuning::kMinRowsOfRaggedTiles;
}

inline bool rows_hold_whole_vectors(const Plan& plan, int operand) {
  const int64_t step = plan.dims[0].stride[operand];
  return plan.dims[0].size % plan.lanes() == 0 && (step == 0 || (step == 1 && plan.lines_aligned(operand, 0)));
}

// Whether some input has as many elements to read as the output has to write.
OUT_OF_LINE inline bool streams_an_input(const Plan& plan) {
  for (int k = 1; k < plan.operands; ++k) {
    if (std::all_of(plan.dims, plan.dims + plan.rank, [&](const Dim& dim) { return dim.stride[k] != 0; })) return true;
  }
  return false;
}

// Where a source has too few channels for a tile, as RGB has, visits them all for a few pixels before the next few.
// Each of its cache lines is then fetched by one block, and not by one for each channel.
OUT_OF_LINE inline Plan with_channels_together(Plan plan) {
  const int y = transposed_dim(plan);
  const Dim row = plan.dims[0];
  const int64_t pixels = std::min<int64_t>(row.size & -row.size, kWarp * tuning::kElements.items);
  if (y == 0 || plan.dims[y].size >= tuning::kMinTileSide || pixels < kWarp || pixels == row.size) return plan;
  std::rotate(plan.dims + 1, plan.dims + y, plan.dims + y + 1);
  std::copy_backward(plan.dims + 2, plan.dims + plan.rank, plan.dims + plan.rank + 1);
  ++plan.rank;
  plan.dims[0].size = pixels;
  plan.dims[2].size = row.size / pixels;
  for (int k = 0; k < plan.operands; ++k) plan.dims[2].stride[k] = row.stride[k] * pixels;
  return plan;
}

OUT_OF_LINE inline Path choose_path(const Plan& plan) {
  const Dim& row = plan.dims[0];
  if (row.stride[0] != 1) return Path::kElements;

  bool flat = plan.rank == 1;
  for (int k = 1; k < plan.operands; ++k) flat &= row.stride[k] == 1 && plan.misalignment(k) == plan.misalignment(0);
  if (flat) return Path::kFlat;
  if (plan.indexed) return Path::kElements;

  if (const int y = transposed_dim(plan); y != 0 && row.size * plan.dims[y].size >= tuning::kMinTileArea) {
    const bool one_input = plan.operands == 2;
    const bool narrow = one_input && plan.dims[y].size * plan.element_bytes <= tuning::kMaxLineBytesOfNarrowTiles;
    if (tiles_hold_whole_vectors(plan, y)) return narrow ? Path::kNarrowTiles : Path::kVectorTiles;
    if (one_input && fills_ragged_tiles(plan, y)) return Path::kRaggedTiles;
    if (std::min(row.size, plan.dims[y].size) >= tuning::kMinTileSide) return Path::kElementTiles;
  }

  bool whole = true;
  for (int k = 0; k < plan.operands; ++k) {
    if (row.stride[k] > 2) return Path::kElements;
    whole &= rows_hold_whole_vectors(plan, k);
  }
  if (whole) return Path::kWholeRows;
  return row.size >= tuning::kMinVectorsInRaggedRow * plan.lanes() ? Path::kRaggedRows : Path::kElements;
}

}  // namespace custom_ops
