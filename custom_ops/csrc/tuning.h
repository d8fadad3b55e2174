// Every number that decides speed and not results. Measured on an H200 with benchmarks/kernels.py.
#pragma once

#include <cstdint>

namespace custom_ops::tuning {

struct Block {
  int threads;
  int items;  // vectors or elements that a thread loads before it stores any
};

inline constexpr Block kFlat{256, 1};
inline constexpr Block kFlatWriteOnly{256, 2};
inline constexpr Block kRows{256, 1};
inline constexpr Block kRowsWriteOnly{256, 2};
inline constexpr Block kElements{256, 4};

struct Tile {
  int threads;
  int x;  // elements along the output's rows
  int y;  // elements along the source's rows
};

inline constexpr Tile kTile16Bit{256, 64, 64};
inline constexpr Tile kTile32Bit{256, 64, 64};

// Below these, most of a tile is empty, or most vectors of a row are cut by its ends.
inline constexpr int kMinTileSide = 16;
inline constexpr int kMinVectorsInRaggedRow = 4;

// Kernels count in 32 bits, so larger tensors are split over several launches.
inline constexpr int64_t kMaxElementsPerLaunch = int64_t{1} << 30;

}  // namespace custom_ops::tuning
