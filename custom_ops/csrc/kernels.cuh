// One kernel for each Path of plan.h, for any functor. Each thread loads all its items before it stores any.
#pragma once

#include "indexing.cuh"
#include "vectors.cuh"

namespace custom_ops {

// One dimension, with every operand contiguous and misaligned by the same amount.
template <class T, class Functor>
struct Flat {
  static constexpr int kInputs = Functor::kInputs;
  static constexpr int kThreads = (kInputs ? tuning::kFlat : tuning::kFlatWriteOnly).threads;
  static constexpr int kItems = (kInputs ? tuning::kFlat : tuning::kFlatWriteOnly).items;
  static constexpr int kElementsPerBlock = kThreads * kItems * kLanes<T>;
  static constexpr int kCacheLineBytes = 128;

  Functor functor;
  Pointers<T, kInputs + 1> data;
  int64_t first_index;
  int length;
  int skew;  // elements from the start of the output's cache line, so that warps write whole lines

  Flat(const Plan& plan, const Functor& functor)
      : functor(functor),
        data(plan),
        first_index(plan.first_index),
        length(plan.dims[0].size),
        skew(reinterpret_cast<uintptr_t>(plan.data[0]) % kCacheLineBytes / sizeof(T)) {}

  uint32_t blocks() const { return ceil_div(skew + length, kElementsPerBlock); }

  DEVICE void run(uint32_t block, uint32_t thread) const {
    const int start = block * kElementsPerBlock - skew;
    const auto first = [&](int item) -> int { return start + (item * kThreads + thread) * kLanes<T>; };
    if (start < 0 || start + kElementsPerBlock > length) {
#pragma unroll
      for (int item = 0; item < kItems; ++item) run_near_an_end({first(item), length});
      return;
    }
    Arguments<Vector, Functor> in[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
#pragma unroll
      for (int k = 0; k < kInputs; ++k) in[item].at[k] = load_aligned(data.at[k + 1] + first(item));
    }
    Vector out[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) out[item] = apply<T>(functor, in[item], first_index + first(item));
#pragma unroll
    for (int item = 0; item < kItems; ++item) store(reinterpret_cast<Vector*>(data.at[0] + first(item)), out[item]);
  }

  DEVICE void run_near_an_end(Span<T> span) const {
    if (!span.touches_row()) return;
    Arguments<Vector, Functor> in;
#pragma unroll
    for (int k = 0; k < kInputs; ++k) {
      in.at[k] = span.inside_row() ? load_aligned(data.at[k + 1] + span.first) : span.gather(data.at[k + 1], 1);
    }
    span.write(data.at[0], apply<T>(functor, in, first_index + span.first));
  }
};

// Contiguous rows of the output, wherever each begins. An item is one aligned vector of a row.
template <class T, class Functor>
struct Rows {
  static constexpr int kInputs = Functor::kInputs;
  static constexpr int kThreads = (kInputs ? tuning::kRows : tuning::kRowsWriteOnly).threads;
  static constexpr int kItems = (kInputs ? tuning::kRows : tuning::kRowsWriteOnly).items;

  Functor functor;
  int length;
  int step[kInputs + 1];
  uint32_t vectors;
  Divisor vectors_per_row;
  Indexer<T, kInputs + 1> rows;

  Rows(const Plan& plan, const Functor& functor) : functor(functor), length(plan.dims[0].size), rows(plan, 0) {
    const uint32_t per_row = ceil_div(length + (plan.lines_aligned(0, 0) ? 0 : kLanes<T> - 1), kLanes<T>);
    vectors = plan.count() / length * per_row;
    vectors_per_row = Divisor(per_row);
    std::copy_n(plan.dims[0].stride, kInputs + 1, step);
  }

  uint32_t blocks() const { return ceil_div(vectors, kThreads * kItems); }

  DEVICE void run(uint32_t block, uint32_t thread) const {
    Span<T> span[kItems];
    T* out[kItems];
    Arguments<Vector, Functor> in[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      uint32_t position = (block * kItems + item) * kThreads + thread;
      const bool exists = position < vectors;
      const uint32_t column = vectors_per_row.divide(position) * kLanes<T>;
      const auto row = rows[position];
      out[item] = row.at[0];
      span[item] = {exists ? static_cast<int>(column - misalignment(row.at[0]) / sizeof(T)) : length, length};
      if (span[item].first >= length) continue;
#pragma unroll
      for (int k = 0; k < kInputs; ++k) in[item].at[k] = span[item].read(row.at[k + 1], step[k + 1]);
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (span[item].first < length) span[item].write(out[item], apply<T>(functor, in[item], 0));
    }
  }
};

// Inputs that are contiguous along y while the output is along x. They turn in shared memory, so that both sides
// move whole lines. The Unit of every access to global memory is a Vector or, where alignment forbids that, a T.
template <class T, class Functor, class Unit>
struct Tiles {
  static constexpr int kInputs = Functor::kInputs;
  static constexpr int kThreads = (sizeof(T) == 2 ? tuning::kTile16Bit : tuning::kTile32Bit).threads;
  static constexpr int kX = (sizeof(T) == 2 ? tuning::kTile16Bit : tuning::kTile32Bit).x;
  static constexpr int kY = (sizeof(T) == 2 ? tuning::kTile16Bit : tuning::kTile32Bit).y;
  static constexpr int kWidth = sizeof(Unit) / sizeof(T);
  static constexpr int kItems = kX * kY / kWidth / kThreads;

  struct Shared {
    Unit at[kInputs][kX][kY / kWidth];
  };

  Functor functor;
  uint32_t size_x, size_y, tiles;
  Divisor tiles_x, tiles_y;
  int64_t stride_x[kInputs + 1], stride_y[kInputs + 1];
  Indexer<T, kInputs + 1> planes;

  Tiles(const Plan& plan, const Functor& functor) : functor(functor), planes(plan, 0, transposed_dim(plan)) {
    const Dim &x = plan.dims[0], &y = plan.dims[transposed_dim(plan)];
    size_x = x.size;
    size_y = y.size;
    tiles = plan.count() / (x.size * y.size) * ceil_div(x.size, kX) * ceil_div(y.size, kY);
    tiles_x = Divisor(ceil_div(x.size, kX));
    tiles_y = Divisor(ceil_div(y.size, kY));
    std::copy_n(x.stride, kInputs + 1, stride_x);
    std::copy_n(y.stride, kInputs + 1, stride_y);
  }

  uint32_t blocks() const { return tiles; }

  struct Corner {
    uint32_t x, y;
    Pointers<T, kInputs + 1> plane;
  };

  DEVICE Corner corner_of(uint32_t block) const {
    const uint32_t x = tiles_x.divide(block) * kX;
    const uint32_t y = tiles_y.divide(block) * kY;
    return {x, y, planes[block]};
  }

  DEVICE bool turns(int input) const { return kInputs == 1 || stride_x[input + 1] > 1; }

  // Where the Unit that holds (x, y) lies in line x of the tile. Scrambled, so that a column spreads over the banks.
  static DEVICE uint32_t slot(uint32_t x, uint32_t y) {
    constexpr int kUnitsPerBank = sizeof(Unit) < 4 ? 4 / sizeof(Unit) : 1;
    return (y / kWidth ^ x / kWidth * kUnitsPerBank) % (kY / kWidth);
  }

  DEVICE void stage(uint32_t block, uint32_t thread, Shared& shared) const {
    constexpr int kPerLine = kY / kWidth, kLinesAtOnce = kThreads / kPerLine;
    const Corner corner = corner_of(block);
    const uint32_t x = thread / kPerLine, y = thread % kPerLine * kWidth;
    if (corner.y + y >= size_y) return;
#pragma unroll
    for (int k = 0; k < kInputs; ++k) {
      if (!turns(k)) continue;
      const T* source = corner.plane.at[k + 1] + (corner.x + x) * stride_x[k + 1] + corner.y + y;
      Unit units[kItems] = {};
#pragma unroll
      for (int item = 0; item < kItems; ++item, source += kLinesAtOnce * stride_x[k + 1]) {
        if (corner.x + x + item * kLinesAtOnce < size_x) units[item] = load(reinterpret_cast<const Unit*>(source));
      }
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const uint32_t line = x + item * kLinesAtOnce;
        shared.at[k][line][slot(line, y)] = units[item];
      }
    }
  }

  DEVICE void run(uint32_t block, uint32_t thread, const Shared& shared) const {
    constexpr int kPerLine = kX / kWidth, kLinesAtOnce = kThreads / kPerLine;
    const Corner corner = corner_of(block);
    const uint32_t x = thread % kPerLine * kWidth, first_y = thread / kPerLine;
    if (corner.x + x >= size_x) return;
    Arguments<Unit, Functor> in[kItems] = {};
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const uint32_t y = first_y + item * kLinesAtOnce;
      if (corner.y + y >= size_y) continue;
#pragma unroll
      for (int k = 0; k < kInputs; ++k) {
        Lanes<T, kWidth> lanes;
        if (turns(k)) {
#pragma unroll
          for (int lane = 0; lane < kWidth; ++lane) {
            lanes.at[lane] = reinterpret_cast<const T*>(&shared.at[k][x + lane][slot(x, y)])[y % kWidth];
          }
          in[item].at[k] = bit_cast<Unit>(lanes);
          continue;
        }
        const T* line = corner.plane.at[k + 1] + (corner.y + y) * stride_y[k + 1];
        if (stride_x[k + 1] == 1) {
          in[item].at[k] = load(reinterpret_cast<const Unit*>(line + corner.x + x));
        } else {
          in[item].at[k] = bit_cast<Lanes<Unit>>(splat(load(line))).at[0];
        }
      }
    }
    T* out = corner.plane.at[0] + (corner.y + first_y) * stride_y[0] + corner.x + x;
#pragma unroll
    for (int item = 0; item < kItems; ++item, out += kLinesAtOnce * stride_y[0]) {
      if (corner.y + first_y + item * kLinesAtOnce >= size_y) continue;
      store(reinterpret_cast<Unit*>(out), apply<T>(functor, in[item], 0));
    }
  }
};

// Any layout at all, with neighbouring threads on neighbouring elements of the output.
template <class T, class Functor>
struct Elements {
  static constexpr int kInputs = Functor::kInputs;
  static constexpr int kThreads = tuning::kElements.threads;
  static constexpr int kItems = tuning::kElements.items;

  Functor functor;
  int64_t first_index;
  uint32_t count;
  Indexer<T, kInputs + 1> elements;

  Elements(const Plan& plan, const Functor& functor)
      : functor(functor), first_index(plan.first_index), count(plan.count()), elements(plan) {}

  uint32_t blocks() const { return ceil_div(count, kThreads * kItems); }

  DEVICE void run(uint32_t block, uint32_t thread) const {
    const auto position = [&](int item) -> uint32_t { return (block * kItems + item) * kThreads + thread; };
    T* out[kItems];
    Arguments<T, Functor> in[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (position(item) >= count) continue;
      const auto element = elements[position(item)];
      out[item] = element.at[0];
#pragma unroll
      for (int k = 0; k < kInputs; ++k) in[item].at[k] = load(element.at[k + 1]);
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (position(item) < count) store(out[item], apply<T>(functor, in[item], first_index + position(item)));
    }
  }
};

}  // namespace custom_ops
