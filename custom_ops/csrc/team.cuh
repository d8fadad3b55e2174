// The threads that share a row: a power of two of them within a warp, or a whole block.
#pragma once

#include "indexing.cuh"

namespace custom_ops {

struct TeamShape {
  uint32_t size;
  uint32_t threads;    // of a block
  uint32_t per_block;  // teams
  uint32_t shift;      // from a thread to its team in the block

  explicit TeamShape(uint32_t at_least)
      : size(at_least <= kWarp ? std::bit_ceil(at_least) : ceil_div(at_least, kWarp) * kWarp),
        threads(size <= kWarp ? tuning::kThreadsForSmallTeams : size),
        per_block(threads / size),
        shift(ceil_log2(size)) {}

  DEVICE uint32_t member(uint32_t thread) const { return thread & ((1u << shift) - 1); }
  DEVICE uint32_t team(uint32_t block, uint32_t thread) const { return block * per_block + (thread >> shift); }
};

// Every thread of a block has to make the same calls. The order of additions is fixed, and so is the result.
class Team {
 public:
  struct Shared {
    float of_warp[2][2][kWarp];  // used in turns, so that a reduction needs one barrier and not two
  };

  DEVICE Team(const TeamShape& shape, uint32_t thread, Shared& shared)
      : shape_(shape), thread_(thread), shared_(shared) {}

  DEVICE void sum(float& a) {
    float values[] = {a};
    reduce(values, 0, Plus());
    a = values[0];
  }

  DEVICE void sum(float& a, float& b) {
    float values[] = {a, b};
    reduce(values, 0, Plus());
    a = values[0], b = values[1];
  }

  DEVICE float max(float a) {
    float values[] = {a};
    reduce(values, -FLT_MAX, Larger());
    return values[0];
  }

 private:
  struct Plus {
    DEVICE float operator()(float a, float b) const { return a + b; }
  };
  struct Larger {
    DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  };

  template <int kCount, class Combine>
  DEVICE static void reduce_lanes(float (&values)[kCount], uint32_t lanes, Combine combine) {
#pragma unroll
    for (uint32_t distance = 1; distance < kWarp; distance *= 2) {
      if (distance >= lanes) break;
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = combine(values[i], exchange_in_warp(values[i], distance));
    }
  }

  template <int kCount, class Combine>
  DEVICE void reduce(float (&values)[kCount], float neutral, Combine combine) {
    reduce_lanes(values, shape_.size, combine);
    if (shape_.size <= kWarp) return;
    auto& of_warp = shared_.of_warp[turn_ ^= 1];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (thread_ % kWarp == 0) of_warp[i][thread_ / kWarp] = values[i];
    }
    wait_for_block();
    const uint32_t lanes = (1u << shape_.shift) / kWarp, warp = thread_ & (lanes - 1);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = warp * kWarp < shape_.size ? of_warp[i][warp] : neutral;
    reduce_lanes(values, lanes, combine);
  }

  const TeamShape& shape_;
  uint32_t thread_, turn_ = 0;
  Shared& shared_;
};

}  // namespace custom_ops
