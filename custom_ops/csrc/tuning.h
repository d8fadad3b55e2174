// Every number that decides speed and not results. Measured on an H200 with the benchmarks/kernel_* scripts.
#pragma once

#include <cstdint>

namespace custom_ops::tuning {

struct Block {
  int threads;
  int items;  // vectors or elements that a thread loads before it stores any
};

// A GPU starts about 1.6 blocks a nanosecond, so a block has to move 4 KiB or more. Past that, smaller is faster.
inline constexpr Block kFlat{256, 1};
inline constexpr Block kFlatWithLongArithmetic{128, 2};  // keeps more loads in flight while it computes
inline constexpr Block kFlatWriteOnly{256, 2};
inline constexpr Block kRows{128, 2};
inline constexpr int kThreadsForRowsMostlyWritten = 256;
inline constexpr Block kVectorTiles{512, 2};
inline constexpr Block kNarrowTiles{128, 2};
inline constexpr int kMaxLineBytesOfNarrowTiles = 64;
template <int kElementBytes>
inline constexpr Block kElementTiles = kElementBytes == 2 ? Block{256, 32} : Block{512, 16};
inline constexpr Block kElements{256, 8};
inline constexpr Block kGated{256, 1};
inline constexpr Block kGatedElements{256, 4};
inline constexpr int kRopeThreads = 128;

struct RowBlock {
  int threads;  // the largest team, which has a multiprocessor's registers to itself
  int vectors;  // that a thread holds of each input
};
inline constexpr RowBlock kRowsForward{1024, 4};
inline constexpr RowBlock kRowsOfSoftmaxBackward{1024, 4};
inline constexpr RowBlock kRowsOfNormBackward{1024, 2};
inline constexpr RowBlock kRowsWithOneSum{768, 2};
template <bool kRagged>
inline constexpr RowBlock kRowsWithTwoSums{kRagged ? 640 : 512, 2};  // a ragged row of 4,097 must still fit
inline constexpr int kThreadsForSmallTeams = 128;
inline constexpr int kMinRowsOfATeam = 2;  // that sums columns: with fewer, its sums are more to move than its rows
inline constexpr int kTeamOnAChunk = 256;
inline constexpr int kMinTeamThatPrefetches = 257;

// With fewer threads the GPU waits for each one's arithmetic, so they hold less and the teams grow.
inline constexpr int kMinThreadsOfRows = 1 << 15;

// More rows than this are added up in two launches.
inline constexpr Block kColumnTotals{512, 8};
inline constexpr int kMaxRowsOfColumnTotals = 1200;
inline constexpr int kGroupsOfColumnTotals = 32;

struct RaggedTile {
  int threads;
  int columns;     // of the output
  int line_bytes;  // of an input
};
inline constexpr RaggedTile kRaggedTile{256, 64, 256};
inline constexpr int kResidentThreadsOfRaggedTiles = 1536;  // 40 registers each are faster than 32

// Only the first blocks can start before the previous kernel has ended. Half of those that fit at once was best.
inline constexpr int kBlocksThatPrefetch = 528;

// Of one tensor. Smaller ones stay in the L2 cache whole, and are a little faster from the start.
inline constexpr int64_t kMinBytesToGoBackwards = 16 << 20;

// Below these, most of a tile is empty, or most vectors of a row are cut by its ends.
inline constexpr int kMinTileSide = 12;
inline constexpr int kMinTileArea = 1024;
inline constexpr int kMinVectorsInRaggedRow = 4;
inline constexpr int kMinRowBytesOfRaggedTiles = 128;
inline constexpr int kMinRowsOfRaggedTiles = 33;

// From this length on, a row can spare the idle threads that it takes to start its warps on cache lines.
inline constexpr int kMinVectorsToAlignRow = 128;

// Kernels count and address in 32 bits, so larger tensors are split over several launches.
inline constexpr int64_t kMaxElementsPerLaunch = int64_t{1} << 30;
inline constexpr int64_t kMaxOffsetPerLaunch = (int64_t{1} << 32) - 1;

}  // namespace custom_ops::tuning
