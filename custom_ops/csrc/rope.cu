// Rotary position embedding: element i of a row and element i + width / 2 turn as a pair.
#include "indexing.cuh"
#include "vectors.cuh"

namespace custom_ops {

// The query's rows, or the key's.
template <class T>
struct RopeSide {
  Pointers<T, kRowOperands> data;
  uint32_t rows;
  Indexer<kRowOperands> starts;

  explicit RopeSide(const Plan& plan) : data(plan), rows(plan.count()), starts(plan) {}
};

template <class T, class Unit>
struct Rope {
  static constexpr int kThreads = tuning::kRopeThreads;

  int half;        // of a row, in units
  uint32_t shift;  // log2 of the threads on a row
  uint32_t query_blocks;
  bool transposed;
  RopeSide<T> query, key;

  Rope(const Plan& query, const Plan* key, int64_t width, bool transposed)
      : half(width / 2 / kLanesOf<T, Unit>),
        shift(ceil_log2(std::min(half, kThreads))),
        query_blocks(ceil_div(query.count(), kThreads >> shift)),
        transposed(transposed),
        query(query),
        key(key ? *key : query) {
    if (!key) this->key.rows = 0;
  }

  uint32_t blocks() const { return query_blocks + ceil_div(key.rows, kThreads >> shift); }

  DEVICE void run(uint32_t block, uint32_t thread) const {
    const RopeSide<T>& side = block < query_blocks ? query : key;
    const uint32_t own = block < query_blocks ? block : block - query_blocks;
    const uint32_t row = own * (kThreads >> shift) + (thread >> shift);
    if (row >= side.rows) return;
    const Offsets<kRowOperands> offsets = side.starts.locate(row);
    const auto start = [&](int k) { return reinterpret_cast<Unit*>(side.data.at[k] + offsets.at[k]); };
#pragma unroll 1
    for (int unit = thread & ((1u << shift) - 1); unit < half; unit += 1 << shift) {
      Unit x[2], cos[2], sin[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        x[i] = load(start(kSource) + unit + i * half);
        cos[i] = load(start(kSecond) + unit + i * half);
        sin[i] = load(start(kThird) + unit + (i != transposed) * half);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float sign = i == transposed ? -1 : 1;
        const auto turned = [&](int lane) {
          const float across = lane_of<T>(x[1 - i], lane) * lane_of<T>(sin[i], lane);
          return fmaf(lane_of<T>(x[i], lane), lane_of<T>(cos[i], lane), sign * across);
        };
        store(start(kResult) + unit + i * half, rounded<T, Unit>(turned));
      }
    }
  }
};

template <class T>
void launch_rope(const RowPlan& query, const RowPlan* key, bool transposed, Stream stream) {
  if (key && (dim_to_split(query.rows) >= 0 || dim_to_split(key->rows) >= 0)) {
    launch_rope<T>(query, nullptr, transposed, stream);
    return launch_rope<T>(*key, nullptr, transposed, stream);
  }
  const bool whole = query.holds_whole_vectors(2) && (!key || key->holds_whole_vectors(2));
  for_each_part(query.rows, [&](const Plan& part) {
    if (whole) return start(Rope<T, Vector>(part, key ? &key->rows : nullptr, query.width, transposed), stream);
    start(Rope<T, T>(part, key ? &key->rows : nullptr, query.width, transposed), stream);
  });
}

template void launch_rope<__half>(const RowPlan&, const RowPlan*, bool, Stream);
template void launch_rope<__nv_bfloat16>(const RowPlan&, const RowPlan*, bool, Stream);
template void launch_rope<float>(const RowPlan&, const RowPlan*, bool, Stream);

}  // namespace custom_ops
