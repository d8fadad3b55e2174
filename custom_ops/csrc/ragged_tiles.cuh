// The kernel for one transposed input whose lines, or whose output's rows, begin anywhere: odd sides, slices, offsets.
#pragma once

#include "indexing.cuh"
#include "vectors.cuh"

namespace custom_ops {

// Like Tiles, but both sides move aligned vectors although the tile's edges are not aligned. Each input line is staged
// from the vector that holds its first element. Each output row is moved back to the start of its sector, so that no
// two blocks write one sector; the lines that this needs before the tile are its halo.
template <class T, class Functor>
struct RaggedTiles {
  static_assert(Functor::kInputs == 1, "with two inputs, tiles of elements are faster");
  static constexpr int kThreads = tuning::kRaggedTile.threads;
  static constexpr int kResidentBlocks = tuning::kResidentThreadsOfRaggedTiles / kThreads;
  static constexpr int kColumns = tuning::kRaggedTile.columns, kRows = tuning::kRaggedTile.line_bytes / sizeof(T);
  static constexpr int kHalo = kSectorBytes / sizeof(T);

  static constexpr int kLines = kHalo + kColumns, kVectorsInLine = kRows / kLanes<T> + 1;
  static constexpr int kLinesAtOnce = kThreads / kVectorsInLine, kLoads = (kLines + kLinesAtOnce - 1) / kLinesAtOnce;
  static constexpr int kVectorsInRow = kColumns / kLanes<T>;
  static constexpr int kRowsAtOnce = kThreads / kVectorsInRow;
  static_assert(kRowsAtOnce % kHalo == 0 && kRows % kRowsAtOnce == 0, "a thread's rows must all begin alike");

  struct Shared {
    Vector at[kLines * kVectorsInLine + kLines / kLanes<T>];
  };

  Functor functor;
  Pointers<T, 2> data;
  int size_x, size_y;
  int halo;                          // the lines of it that some row needs
  uint32_t line_stride, row_stride;  // of the input, and of the output
  uint32_t last_vector;              // the largest offset at which a vector ends inside the input
  uint32_t tiles;
  Divisor tiles_x, tiles_y;
  Indexer<2> planes;

  RaggedTiles(const Plan& plan, const Functor& functor)
      : functor(functor), data(plan), planes(plan, 0, transposed_dim(plan)) {
    const Dim &x = plan.dims[0], &y = plan.dims[transposed_dim(plan)];
    size_x = x.size;
    size_y = y.size;
    halo = plan.lines_aligned(0, 0, kSectorBytes) ? 0 : kHalo - 1;
    line_stride = x.stride[1];
    row_stride = y.stride[0];
    last_vector = plan.last_offset(1) - (kLanes<T> - 1);

    const uint32_t across = ceil_div(size_x + halo, kColumns), down = ceil_div(size_y, kRows);
    tiles = plan.count() / (x.size * y.size) * across * down;
    tiles_x = Divisor(across);
    tiles_y = Divisor(down);
  }

  uint32_t blocks() const { return tiles; }

  struct Tile {
    uint32_t out, in;  // the offsets of its first row, at x = 0
    int x, rows;       // where its halo begins, and how many rows it has
  };

  DEVICE Tile tile_of(uint32_t block) const {
    const int x = tiles_x.divide(block) * kColumns - kHalo;
    const int y = tiles_y.divide(block) * kRows;
    const Offsets<2> plane = planes.locate(block);
    return {plane.at[0] + y * row_stride, plane.at[1] + y, x, size_y - y < kRows ? size_y - y : kRows};
  }

  // The padding spreads a column over the banks.
  DEVICE static uint32_t line_start(uint32_t line) { return line * kVectorsInLine + line / kLanes<T>; }

  // How many elements base[offset] lies past an address that is a multiple of `count` elements.
  DEVICE static uint32_t skew(const T* base, uint32_t offset, uint32_t count) {
    return (static_cast<uint32_t>(reinterpret_cast<uintptr_t>(base) / sizeof(T)) + offset) % count;
  }

  // What one thread stages of one line. It may hang over the line's ends, and those lanes are never written out.
  struct Piece {
    uint32_t line_offset;
    int first;
    bool wanted, inside_input;
  };

  DEVICE Piece piece_of(const Tile& tile, uint32_t line, uint32_t vector) const {
    const uint32_t x = tile.x + line, offset = tile.in + x * line_stride;
    const int first = vector * kLanes<T> - skew(data.at[1], offset, kLanes<T>);
    const bool wanted = line - (kHalo - halo) < kColumns + halo && x < size_x && first < tile.rows;
    return {offset, first, wanted, offset + first <= last_vector};  // before the input, the sum wraps
  }

  DEVICE void stage(uint32_t block, uint32_t thread, Shared& shared) const {
    if (thread >= kLinesAtOnce * kVectorsInLine) return;
    const Tile tile = tile_of(block);
    const uint32_t vector = thread % kVectorsInLine, first_line = thread / kVectorsInLine;
    Vector loaded[kLoads] = {};
    bool at_an_end = false;
#pragma unroll
    for (int item = 0; item < kLoads; ++item) {
      const Piece piece = piece_of(tile, first_line + item * kLinesAtOnce, vector);
      const uint32_t offset = piece.line_offset + piece.first;
      if (piece.wanted && piece.inside_input) loaded[item] = load_aligned(data.at[1] + offset);
      at_an_end |= piece.wanted && !piece.inside_input;
    }
#pragma unroll
    for (int item = 0; item < kLoads; ++item) {
      const uint32_t line = first_line + item * kLinesAtOnce;
      if (item < kLoads - 1 || line < kLines) shared.at[line_start(line) + vector] = loaded[item];
    }
#pragma unroll 1
    for (uint32_t line = first_line; at_an_end && line < kLines; line += kLinesAtOnce) {
      const Piece piece = piece_of(tile, line, vector);
      if (!piece.wanted || piece.inside_input) continue;
      shared.at[line_start(line) + vector] = Span<T>{piece.first, tile.rows}.gather(data.at[1] + piece.line_offset, 1);
    }
  }

  DEVICE void run(uint32_t block, uint32_t thread, const Shared& shared) const {
    const Tile tile = tile_of(block);
    const int first_row = thread / kVectorsInRow;
    const uint32_t row_offset = tile.out + first_row * row_stride;
    const uint32_t line = kHalo + thread % kVectorsInRow * kLanes<T> - skew(data.at[0], row_offset, kHalo);
    const Span<T> span{tile.x + static_cast<int>(line), size_x};
    if (!span.touches_row()) return;

    const T* staged[kLanes<T>];
#pragma unroll
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const uint32_t first = skew(data.at[1], tile.in + (span.first + lane) * line_stride, kLanes<T>);
      staged[lane] = reinterpret_cast<const T*>(&shared.at[line_start(line + lane)]) + first + first_row;
    }
#pragma unroll
    for (int down = 0; down < kRows; down += kRowsAtOnce) {
      if (first_row + down >= tile.rows) return;
      Lanes<T> lanes;
#pragma unroll
      for (int lane = 0; lane < kLanes<T>; ++lane) lanes.at[lane] = staged[lane][down];
      const Arguments<Vector, Functor> in{{bit_cast<Vector>(lanes)}};
      span.write(data.at[0] + (row_offset + down * row_stride), apply<T>(functor, in, 0));
    }
  }
};

}  // namespace custom_ops
