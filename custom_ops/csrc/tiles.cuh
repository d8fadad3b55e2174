// The kernel for inputs that are contiguous along y while the output is along x: transposed, permuted, channels-last.
#pragma once

#include "indexing.cuh"
#include "vectors.cuh"

namespace custom_ops {

// A tile turns in shared memory, so that both sides move whole lines. Its area is fixed, and its shape follows the
// tensor's. The Unit of every access to global memory is a Vector or, where alignment forbids that, a T.
template <class T, class Functor, class Unit, bool kNarrow = false>
struct Tiles {
  static constexpr int kInputs = Functor::kInputs;
  static constexpr int kWidth = sizeof(Unit) / sizeof(T);
  static constexpr tuning::Block kVectorBlock = kNarrow ? tuning::kNarrowTiles : tuning::kVectorTiles;
  static constexpr tuning::Block kBlock = kWidth > 1 ? kVectorBlock : tuning::kElementTiles<sizeof(T)>;
  static constexpr int kThreads = kBlock.threads;
  static constexpr int kItems = kWidth > 1 ? kBlock.items : kBlock.items / kInputs;  // or shared memory runs out
  static constexpr int kMostUnitsAcross = kWidth > 1 ? kThreads / 2 : kThreads;
  static constexpr int kPadding = sizeof(Unit) < 4 ? 4 / sizeof(Unit) : 1;

  struct Shared {
    Unit at[kInputs][kThreads * kItems + kMostUnitsAcross * kPadding];
  };

  Functor functor;
  Pointers<T, kInputs + 1> data;
  uint32_t size_x, size_y, tiles;
  int bits_x, bits_y;  // a tile is 1 << bits Units across
  Divisor tiles_x, tiles_y;
  Offsets<kInputs + 1> stride_x, stride_y;
  Indexer<kInputs + 1> planes;

  Tiles(const Plan& plan, const Functor& functor)
      : functor(functor), data(plan), planes(plan, 0, transposed_dim(plan)) {
    const Dim &x = plan.dims[0], &y = plan.dims[transposed_dim(plan)];
    size_x = x.size;
    size_y = y.size;
    stride_x = strides_of<kInputs + 1>(x);
    stride_y = strides_of<kInputs + 1>(y);

    // As square as the plane allows.
    const int bits = ceil_log2(kThreads * kItems / kWidth), most = std::min(bits, ceil_log2(kMostUnitsAcross));
    bits_y = std::max(bits / 2, bits - ceil_log2(size_x / kWidth));
    bits_y = std::clamp(std::min(bits_y, ceil_log2(size_y / kWidth)), bits - most, most);
    bits_x = bits - bits_y;

    const uint32_t across = ceil_div(size_x, kWidth << bits_x), down = ceil_div(size_y, kWidth << bits_y);
    tiles = plan.count() / (x.size * y.size) * across * down;
    tiles_x = Divisor(across);
    tiles_y = Divisor(down);
  }

  uint32_t blocks() const { return tiles; }

  struct Tile {
    Offsets<kInputs + 1> corner;
    uint32_t room_x, room_y;  // elements from the corner to the plane's edges
  };

  DEVICE Tile tile_of(uint32_t block) const {
    const uint32_t x = tiles_x.divide(block) * kWidth << bits_x;
    const uint32_t y = tiles_y.divide(block) * kWidth << bits_y;
    Offsets<kInputs + 1> corner = planes.locate(block);
    corner.advance(x, stride_x);
    corner.advance(y, stride_y);
    return {corner, size_x - x, size_y - y};
  }

  DEVICE bool turns(int input) const { return kInputs == 1 || stride_x.at[input + 1] > 1; }

  // Where line x starts in shared memory. The padding spreads a column over the banks.
  DEVICE uint32_t line_start(uint32_t x) const { return (x << bits_y) + x / kWidth * kPadding; }

  DEVICE void stage(uint32_t block, uint32_t thread, Shared& shared) const {
    const Tile tile = tile_of(block);
    const uint32_t first_x = thread >> bits_y, lines_at_once = kThreads >> bits_y;
    const uint32_t unit = thread - (first_x << bits_y);
    if (unit * kWidth >= tile.room_y) return;
    Unit units[kInputs][kItems] = {};
#pragma unroll
    for (int k = 0; k < kInputs; ++k) {
      if (!turns(k)) continue;
      const uint32_t offset = tile.corner.at[k + 1] + first_x * stride_x.at[k + 1] + unit * kWidth;
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const T* source = data.at[k + 1] + (offset + item * (lines_at_once * stride_x.at[k + 1]));
        if (first_x + item * lines_at_once < tile.room_x) units[k][item] = load(reinterpret_cast<const Unit*>(source));
      }
    }
#pragma unroll
    for (int k = 0; k < kInputs; ++k) {
      if (!turns(k)) continue;
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        shared.at[k][line_start(first_x + item * lines_at_once) + unit] = units[k][item];
      }
    }
  }

  DEVICE void run(uint32_t block, uint32_t thread, const Shared& shared) const {
    // In a narrow tile a warp's reads crowd into few banks, so there each read fetches two rows.
    if constexpr (kWidth > 1 && sizeof(T) == 2) {
      if (bits_y < 2) return write<uint32_t>(block, thread, shared);
    }
    write<T>(block, thread, shared);
  }

  template <class Word>
  DEVICE void write(uint32_t block, uint32_t thread, const Shared& shared) const {
    constexpr int kRows = sizeof(Word) / sizeof(T);
    const Tile tile = tile_of(block);
    const uint32_t first_y = (thread >> bits_x) * kRows, lines_at_once = kThreads >> bits_x;
    const uint32_t x = (thread & ((1 << bits_x) - 1)) * kWidth;
    if (x >= tile.room_x) return;
    const auto rows_down = [&](int item) -> uint32_t { return item / kRows * kRows * lines_at_once + item % kRows; };
    const auto y = [&](int item) -> uint32_t { return first_y + rows_down(item); };
    const auto address = [&](int operand, int item) -> T* {
      const uint32_t first = tile.corner.at[operand] + x * stride_x.at[operand] + first_y * stride_y.at[operand];
      return data.at[operand] + (first + rows_down(item) * stride_y.at[operand]);
    };

    Arguments<Unit, Functor> in[kItems] = {};
#pragma unroll
    for (int k = 0; k < kInputs; ++k) {
      if (turns(k)) {
        const Word* column = reinterpret_cast<const Word*>(&shared.at[k][line_start(x)]);
#pragma unroll
        for (int item = 0; item < kItems; ++item) {
          Lanes<T, kWidth> lanes;
#pragma unroll
          for (int lane = 0; lane < kWidth; ++lane) {
            const Word word = column[(lane * kWidth / kRows << bits_y) + y(item - item % kRows) / kRows];
            lanes.at[lane] = bit_cast<Lanes<T, kRows>>(word).at[item % kRows];
          }
          in[item].at[k] = bit_cast<Unit>(lanes);
        }
      } else if (kWidth == 1 || stride_x.at[k + 1] == 1) {
#pragma unroll
        for (int item = 0; item < kItems; ++item) {
          if (y(item) < tile.room_y) in[item].at[k] = load(reinterpret_cast<const Unit*>(address(k + 1, item)));
        }
      } else if constexpr (kWidth > 1) {
#pragma unroll
        for (int item = 0; item < kItems; ++item) {
          if (y(item) < tile.room_y) in[item].at[k] = splat(load(address(k + 1, item)));
        }
      }
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const Unit out = apply<T>(functor, in[item], 0);
      if (y(item) < tile.room_y) store(reinterpret_cast<Unit*>(address(0, item)), out);
    }
  }
};

}  // namespace custom_ops
