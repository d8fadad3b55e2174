// Adds up the rows of a float32 matrix, in a fixed order.
#pragma once

#include "indexing.cuh"

namespace custom_ops {

// Each of `groups` takes every so-manyth row, and writes a row of its own. The columns from `width` on go to `second`.
template <class Out>
struct ColumnTotals {
  static constexpr int kThreads = tuning::kColumnTotals.threads, kItems = tuning::kColumnTotals.items;
  using Shared = float[kThreads];

  const float* matrix;
  Out *first, *second;  // either may be null
  int64_t columns, width;
  uint32_t rows, groups;
  uint32_t depth, shift;  // the threads on each column; log2 of the columns of a block

  ColumnTotals(const float* matrix, int64_t rows, int64_t columns, int groups, Out* first, Out* second, int64_t width)
      : matrix(matrix), first(first), second(second), columns(columns), width(width), rows(rows), groups(groups) {
    depth = std::min<uint32_t>(std::bit_ceil(ceil_div(rows, groups * kItems)), kWarp);
    shift = ceil_log2(kThreads / depth);
  }

  uint32_t blocks() const { return ceil_div(columns, kThreads / depth) * groups; }

  DEVICE int64_t column_of(uint32_t block, uint32_t thread) const {
    return (int64_t{block / groups} << shift) + (thread & ((1u << shift) - 1));
  }

  DEVICE void stage(uint32_t block, uint32_t thread, Shared& shared) const {
    const int64_t column = column_of(block, thread);
    const uint32_t step = groups * depth;
    float total = 0;
    for (uint32_t row = block % groups * depth + (thread >> shift); row < rows && column < columns;
         row += kItems * step) {
      float terms[kItems];
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        terms[item] = row + item * step < rows ? load(matrix + (row + item * step) * columns + column) : 0;
      }
#pragma unroll
      for (int item = 0; item < kItems; ++item) total += terms[item];
    }
    shared[thread] = total;
  }

  DEVICE void run(uint32_t block, uint32_t thread, const Shared& shared) const {
    const int64_t column = column_of(block, thread);
    Out* to = column < width ? first : second;
    if (thread >> shift != 0 || column >= columns || !to) return;
    float total = 0;
    for (uint32_t level = 0; level < depth; ++level) total += shared[(level << shift) + thread];
    store(to + block % groups * columns + (column < width ? column : column - width), static_cast<Out>(total));
  }
};

}  // namespace custom_ops
