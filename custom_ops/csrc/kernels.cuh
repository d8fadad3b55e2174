// The kernels that need no shared memory, for any functor. Each thread loads all its items before it stores any.
#pragma once

#include "indexing.cuh"
#include "vectors.cuh"

namespace custom_ops {

// One dimension, with every operand contiguous and misaligned by the same amount.
template <class T, class Functor>
struct Flat {
  static constexpr int kInputs = Functor::kInputs;
  static constexpr bool kLong = requires { requires Functor::kLongArithmetic; };
  static constexpr tuning::Block kBlock =
      kInputs == 0 ? tuning::kFlatWriteOnly : kLong ? tuning::kFlatWithLongArithmetic : tuning::kFlat;
  static constexpr int kThreads = kBlock.threads, kItems = kBlock.items;
  static constexpr int kElementsPerBlock = kThreads * kItems * kLanes<T>;

  Functor functor;
  Pointers<T, kInputs + 1> data;
  int length;
  int first_start, spacing;  // of the blocks, in elements
  int skew;  // elements from the start of the output's cache line, so that warps write whole lines
  int64_t first_index;  // last, so that what most kernels read lies in one line of the constant cache

  Flat(const Plan& plan, const Functor& functor)
      : functor(functor),
        data(plan),
        length(plan.dims[0].size),
        skew(reinterpret_cast<uintptr_t>(plan.data[0]) % kCacheLineBytes / sizeof(T)),
        first_index(plan.first_index) {
    // torch's kernels go from the start, and leave the end of a large tensor in the L2 cache. Going from the end finds
    // that there, and leaves the start for the next of them.
    const bool from_the_end = kInputs > 0 && plan.dims[0].size * plan.element_bytes >= tuning::kMinBytesToGoBackwards;
    first_start = (from_the_end ? static_cast<int>(blocks()) - 1 : 0) * kElementsPerBlock - skew;
    spacing = from_the_end ? -kElementsPerBlock : kElementsPerBlock;
  }

  uint32_t blocks() const { return ceil_div(skew + length, kElementsPerBlock); }

  DEVICE void prefetch(uint32_t block) const {
    const int start = first_start + static_cast<int>(block) * spacing;
    if (start < 0 || start + kElementsPerBlock > length) return;
#pragma unroll
    for (int k = 0; k < kInputs; ++k) prefetch_to_l2(data.at[k + 1] + start, kElementsPerBlock * sizeof(T));
  }

  DEVICE void run(uint32_t block, uint32_t thread) const {
    const int start = first_start + static_cast<int>(block) * spacing;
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

inline uint32_t threads_for_rows(const Plan& plan) {
  return streams_an_input(plan) ? tuning::kRows.threads : tuning::kThreadsForRowsMostlyWritten;
}

// Contiguous rows of whole, aligned vectors, or of one repeated element. An item is one vector.
template <class T, class Functor>
struct WholeRows {
  static constexpr int kInputs = Functor::kInputs;
  static constexpr int kThreads = tuning::kThreadsForRowsMostlyWritten;
  static constexpr int kItems = tuning::kRows.items;

  Functor functor;
  uint32_t threads;
  Pointers<T, kInputs + 1> data;
  uint32_t vectors;
  Divisor vectors_per_row;
  Offsets<kInputs + 1> step;
  Indexer<kInputs + 1> rows;

  WholeRows(const Plan& plan, const Functor& functor)
      : functor(functor),
        threads(threads_for_rows(plan)),
        data(plan),
        vectors(plan.count() / kLanes<T>),
        vectors_per_row(plan.dims[0].size / kLanes<T>),
        step(strides_of<kInputs + 1>(plan.dims[0])),
        rows(plan, 0) {}

  uint32_t blocks() const { return ceil_div(vectors, threads * kItems); }

  DEVICE void run(uint32_t block, uint32_t thread) const {
    const auto position = [&](int item) -> uint32_t { return (block * kItems + item) * threads + thread; };
    uint32_t row[kItems], column[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      row[item] = position(item) < vectors ? position(item) : 0;  // a load that is not needed beats a branch
      column[item] = vectors_per_row.divide(row[item]) * kLanes<T>;
    }
    Offsets<kInputs + 1> offsets[kItems];
    rows.locate(row, offsets);
    Arguments<Vector, Functor> in[kItems] = {};
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      offsets[item].advance(column[item], step);
#pragma unroll
      for (int k = 0; k < kInputs; ++k) {
        const T* address = data.at[k + 1] + offsets[item].at[k + 1];
        if (step.at[k + 1] != 0) {
          in[item].at[k] = load_aligned(address);
        } else {
          in[item].at[k].x = load_word(address);
        }
      }
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
#pragma unroll
      for (int k = 0; k < kInputs; ++k) {
        if (step.at[k + 1] == 0) in[item].at[k] = splat(bit_cast<Lanes<T>>(in[item].at[k]).at[0]);
      }
      const Vector out = apply<T>(functor, in[item], 0);
      if (position(item) < vectors) store(reinterpret_cast<Vector*>(data.at[0] + offsets[item].at[0]), out);
    }
  }
};

// Contiguous rows of the output, wherever each begins and ends. An item is one aligned vector of the output.
template <class T, class Functor>
struct RaggedRows {
  static constexpr int kInputs = Functor::kInputs;
  static constexpr int kThreads = tuning::kThreadsForRowsMostlyWritten;
  static constexpr int kItems = tuning::kRows.items;

  Functor functor;
  uint32_t threads;
  Pointers<T, kInputs + 1> data;
  int length;
  uint32_t boundary;  // a row's first item starts at a multiple of this many bytes, at or before the row
  uint32_t vectors;
  Divisor vectors_per_row;
  Offsets<kInputs + 1> step;
  Indexer<kInputs + 1> rows;

  RaggedRows(const Plan& plan, const Functor& functor)
      : functor(functor),
        threads(threads_for_rows(plan)),
        data(plan),
        length(plan.dims[0].size),
        boundary(length >= tuning::kMinVectorsToAlignRow * kLanes<T> ? kCacheLineBytes : kVectorBytes),
        step(strides_of<kInputs + 1>(plan.dims[0])),
        rows(plan, 0) {
    const int64_t bytes = int64_t{length} * sizeof(T) + (plan.lines_aligned(0, 0, boundary) ? 0 : boundary - sizeof(T));
    const uint32_t per_row = ceil_div(bytes, boundary) * (boundary / kVectorBytes);
    vectors = plan.count() / length * per_row;
    vectors_per_row = Divisor(per_row);
  }

  uint32_t blocks() const { return ceil_div(vectors, threads * kItems); }

  DEVICE void run(uint32_t block, uint32_t thread) const {
    const auto position = [&](int item) -> uint32_t { return (block * kItems + item) * threads + thread; };
    uint32_t row[kItems], column[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      row[item] = position(item);
      column[item] = vectors_per_row.divide(row[item]) * kLanes<T>;
    }
    Offsets<kInputs + 1> offsets[kItems];
    rows.locate(row, offsets);
    Span<T> span[kItems];
    Arguments<Fetched<T>, Functor> fetched[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const uint32_t skew = reinterpret_cast<uintptr_t>(data.at[0] + offsets[item].at[0]) & (boundary - 1);
      span[item] = {position(item) < vectors ? static_cast<int>(column[item] - skew / sizeof(T)) : length, length};
      if (!span[item].touches_row()) continue;
#pragma unroll
      for (int k = 0; k < kInputs; ++k) {
        fetched[item].at[k] = span[item].fetch(data.at[k + 1] + offsets[item].at[k + 1], step.at[k + 1]);
      }
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (!span[item].touches_row()) continue;
      Arguments<Vector, Functor> in;
#pragma unroll
      for (int k = 0; k < kInputs; ++k) in.at[k] = fetched[item].at[k].lanes();
      span[item].write(data.at[0] + offsets[item].at[0], apply<T>(functor, in, 0));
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
  Pointers<T, kInputs + 1> data;
  int64_t first_index;
  uint32_t count;
  bool warps_stay_in_rows;  // then a thread's items are evenly spaced, and only the first has to be located
  Offsets<kInputs + 1> step;
  Indexer<kInputs + 1> elements;

  Elements(const Plan& plan, const Functor& functor)
      : functor(functor),
        data(plan),
        first_index(plan.first_index),
        count(plan.count()),
        warps_stay_in_rows(plan.dims[0].size % (kWarp * kItems) == 0),
        step(strides_of<kInputs + 1>(plan.dims[0])),
        elements(plan) {}

  uint32_t blocks() const { return ceil_div(count, kThreads * kItems); }

  DEVICE void run(uint32_t block, uint32_t thread) const {
    const uint32_t first = (block * kThreads + thread - thread % kWarp) * kItems + thread % kWarp;
    const auto position = [&](int item) -> uint32_t { return first + item * kWarp; };
    if (first >= count) return;
    Offsets<kInputs + 1> offsets[kItems];
    if (warps_stay_in_rows) {
      offsets[0] = elements.locate(first);
#pragma unroll
      for (int item = 1; item < kItems; ++item) (offsets[item] = offsets[0]).advance(item * kWarp, step);
    } else {
      uint32_t positions[kItems];
#pragma unroll
      for (int item = 0; item < kItems; ++item) positions[item] = position(item) < count ? position(item) : first;
      elements.locate(positions, offsets);
    }
    Arguments<T, Functor> in[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
#pragma unroll
      for (int k = 0; k < kInputs; ++k) in[item].at[k] = load(data.at[k + 1] + offsets[item].at[k + 1]);
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const T out = apply<T>(functor, in[item], first_index + position(item));
      if (position(item) < count) store(data.at[0] + offsets[item].at[0], out);
    }
  }
};

}  // namespace custom_ops
