// The kernels for inputs that are contiguous along y while the output is along x: transposed, permuted, channels-last.
// A tile turns in shared memory, so that both sides move whole lines.
#pragma once

#include "indexing.cuh"
#include "vectors.cuh"

namespace custom_ops {

// Cuts a plan into tiles of kThreads * kItems Units, whose shape follows the tensor's.
template <class T, class Unit, int kInputs, int kThreads, int kItems>
struct TileGrid {
  static constexpr int kWidth = sizeof(Unit) / sizeof(T);
  static constexpr int kPadding = sizeof(Unit) < 4 ? 4 / sizeof(Unit) : 1;
  static constexpr int kMostUnitsAcross = kWidth > 1 ? std::min(kThreads, 256) : kThreads;

  struct Shared {
    Unit at[kInputs][kThreads * kItems + kMostUnitsAcross * kPadding];
  };

  Pointers<T, kInputs + 1> data;
  uint32_t size_x, size_y, tiles;
  int bits_x, bits_y;  // a tile is 1 << bits Units across
  uint32_t pitch_x;    // elements from one tile to the next
  Divisor tiles_x, tiles_y;
  Offsets<kInputs + 1> stride_x, stride_y;
  Indexer<kInputs + 1> planes;

  // Neighbours along x share `overlap` lines.
  TileGrid(const Plan& plan, int overlap) : data(plan), planes(plan, 0, transposed_dim(plan)) {
    const Dim &x = plan.dims[0], &y = plan.dims[transposed_dim(plan)];
    size_x = x.size;
    size_y = y.size;
    stride_x = strides_of<kInputs + 1>(x);
    stride_y = strides_of<kInputs + 1>(y);

    // As square as the plane allows.
    const int bits = ceil_log2(kThreads * kItems / kWidth), most = std::min(bits, ceil_log2(kMostUnitsAcross));
    bits_y = std::max(bits / 2, bits - ceil_log2(ceil_div(size_x, kWidth)));
    bits_y = std::clamp(std::min(bits_y, ceil_log2(ceil_div(size_y, kWidth))), bits - most, most);
    bits_x = bits - bits_y;
    pitch_x = (kWidth << bits_x) - overlap;

    const uint32_t across = ceil_div(size_x + overlap, pitch_x), down = ceil_div(size_y, kWidth << bits_y);
    tiles = plan.count() / (x.size * y.size) * across * down;
    tiles_x = Divisor(across);
    tiles_y = Divisor(down);
  }

  struct Tile {
    uint32_t x, y;
    uint32_t room_x, room_y;  // elements from the corner to the plane's edges
    Offsets<kInputs + 1> plane, corner;
  };

  DEVICE Tile tile_of(uint32_t block) const {
    const uint32_t x = tiles_x.divide(block) * pitch_x;
    const uint32_t y = tiles_y.divide(block) * kWidth << bits_y;
    uint32_t position[] = {block};
    Offsets<kInputs + 1> plane[1];
    planes.locate(position, plane);
    Tile tile{x, y, size_x - x, size_y - y, *plane, *plane};
    tile.corner.advance(x, stride_x);
    tile.corner.advance(y, stride_y);
    return tile;
  }

  DEVICE bool turns(int input) const { return kInputs == 1 || stride_x.at[input + 1] > 1; }

  // Where line x starts in shared memory. The padding spreads a column over the banks.
  DEVICE uint32_t line_start(uint32_t x) const { return (x << bits_y) + x / kWidth * kPadding; }
};

// The Unit of every access is a Vector, where all lines hold whole and aligned ones, or else a T.
template <class T, class Functor, class Unit>
struct Tiles {
  static constexpr int kInputs = Functor::kInputs;
  static constexpr int kWidth = sizeof(Unit) / sizeof(T);
  static constexpr int kThreads = (kWidth > 1 ? tuning::kVectorTiles : tuning::kElementTiles).threads;
  static constexpr int kItems = kWidth > 1 ? tuning::kVectorTiles.items : tuning::kElementTiles.items / kInputs;
  using Grid = TileGrid<T, Unit, kInputs, kThreads, kItems>;
  using Shared = typename Grid::Shared;

  Functor functor;
  Grid grid;

  Tiles(const Plan& plan, const Functor& functor) : functor(functor), grid(plan, 0) {}

  uint32_t blocks() const { return grid.tiles; }

  DEVICE void stage(uint32_t block, uint32_t thread, Shared& shared) const {
    const auto tile = grid.tile_of(block);
    const uint32_t first_x = thread >> grid.bits_y, lines_at_once = kThreads >> grid.bits_y;
    const uint32_t unit = thread - (first_x << grid.bits_y);
    if (unit * kWidth >= tile.room_y) return;
    Unit units[kInputs][kItems] = {};
#pragma unroll
    for (int k = 0; k < kInputs; ++k) {
      if (!grid.turns(k)) continue;
      const uint32_t stride = grid.stride_x.at[k + 1];
      const uint32_t offset = tile.corner.at[k + 1] + first_x * stride + unit * kWidth;
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const T* source = grid.data.at[k + 1] + (offset + item * (lines_at_once * stride));
        if (first_x + item * lines_at_once < tile.room_x) units[k][item] = load(reinterpret_cast<const Unit*>(source));
      }
    }
#pragma unroll
    for (int k = 0; k < kInputs; ++k) {
      if (!grid.turns(k)) continue;
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        shared.at[k][grid.line_start(first_x + item * lines_at_once) + unit] = units[k][item];
      }
    }
  }

  DEVICE void run(uint32_t block, uint32_t thread, const Shared& shared) const {
    const auto tile = grid.tile_of(block);
    const uint32_t first_y = thread >> grid.bits_x, lines_at_once = kThreads >> grid.bits_x;
    const uint32_t x = (thread - (first_y << grid.bits_x)) * kWidth;
    if (x >= tile.room_x) return;
    const auto y = [&](int item) -> uint32_t { return first_y + item * lines_at_once; };
    const auto address = [&](int operand, int item) -> T* {
      const uint32_t stride = grid.stride_y.at[operand];
      const uint32_t first = tile.corner.at[operand] + x * grid.stride_x.at[operand] + first_y * stride;
      return grid.data.at[operand] + (first + item * (lines_at_once * stride));
    };

    Arguments<Unit, Functor> in[kItems] = {};
#pragma unroll
    for (int k = 0; k < kInputs; ++k) {
      if (grid.turns(k)) {
        const T* column = reinterpret_cast<const T*>(&shared.at[k][grid.line_start(x)]);
#pragma unroll
        for (int item = 0; item < kItems; ++item) {
          Lanes<T, kWidth> lanes;
#pragma unroll
          for (int lane = 0; lane < kWidth; ++lane) lanes.at[lane] = column[(lane * kWidth << grid.bits_y) + y(item)];
          in[item].at[k] = bit_cast<Unit>(lanes);
        }
      } else if (kWidth == 1 || grid.stride_x.at[k + 1] == 1) {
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

// Vectors for long lines that begin anywhere. Each row of the output takes its part of a tile from a sector's boundary
// on, because a sector that two blocks write costs a read. So a tile also stages the few lines before its own.
template <class T, class Functor>
struct RaggedTiles {
  static constexpr int kInputs = Functor::kInputs;
  static constexpr int kThreads = tuning::kRaggedTiles.threads;
  static constexpr int kItems = tuning::kRaggedTiles.items;
  using Grid = TileGrid<T, Vector, kInputs, kThreads, kItems>;
  using Shared = typename Grid::Shared;

  Functor functor;
  uint32_t lines_before;
  Grid grid;

  RaggedTiles(const Plan& plan, const Functor& functor)
      : functor(functor),
        lines_before(plan.lines_aligned(0, 0, kSectorBytes) ? 0 : kSectorBytes / sizeof(T)),
        grid(plan, lines_before) {}

  uint32_t blocks() const { return grid.tiles; }

  DEVICE void stage(uint32_t block, uint32_t thread, Shared& shared) const {
    const auto tile = grid.tile_of(block);
    const uint32_t first_line = thread >> grid.bits_y, unit = thread - (first_line << grid.bits_y);
    const auto line = [&](int item) -> uint32_t { return first_line + item * (kThreads >> grid.bits_y); };
    const Span<T> span{static_cast<int>(tile.y + unit * kLanes<T>), static_cast<int>(grid.size_y)};
    if (!span.touches_row()) return;
#pragma unroll
    for (int k = 0; k < kInputs; ++k) {
      if (!grid.turns(k)) continue;
      Fetched<T> fetched[kItems] = {};
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const uint32_t x = tile.x + line(item) - lines_before;  // wraps before the first
        if (x >= grid.size_x) continue;
        fetched[item] = span.fetch(grid.data.at[k + 1] + (tile.plane.at[k + 1] + x * grid.stride_x.at[k + 1]), 1);
      }
#pragma unroll
      for (int item = 0; item < kItems; ++item) shared.at[k][grid.line_start(line(item)) + unit] = fetched[item].shifted();
    }
  }

  DEVICE void run(uint32_t block, uint32_t thread, const Shared& shared) const {
    const auto tile = grid.tile_of(block);
    const uint32_t first_y = thread >> grid.bits_x, x = (thread - (first_y << grid.bits_x)) * kLanes<T>;
    if (x >= grid.pitch_x) return;
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const uint32_t y = first_y + item * (kThreads >> grid.bits_x);
      const auto row = [&](int operand) -> T* {
        return grid.data.at[operand] + (tile.plane.at[operand] + (tile.y + y) * grid.stride_y.at[operand]);
      };
      const uint32_t skew = reinterpret_cast<uintptr_t>(row(0)) % kSectorBytes / sizeof(T);
      const Span<T> span{static_cast<int>(tile.x + x - skew), static_cast<int>(grid.size_x)};
      if (y >= tile.room_y || !span.touches_row()) continue;
      Arguments<Vector, Functor> in;
#pragma unroll
      for (int k = 0; k < kInputs; ++k) {
        if (grid.turns(k)) {
          Lanes<T> lanes;
#pragma unroll
          for (int lane = 0; lane < kLanes<T>; ++lane) {
            const Vector* line = &shared.at[k][grid.line_start(x + lines_before - skew + lane)];
            lanes.at[lane] = reinterpret_cast<const T*>(line)[y];
          }
          in.at[k] = bit_cast<Vector>(lanes);
        } else {
          in.at[k] = span.fetch(row(k + 1), grid.stride_x.at[k + 1] != 0).lanes();
        }
      }
      span.write(row(0), apply<T>(functor, in, 0));
    }
  }
};

}  // namespace custom_ops
