// The kernel that reduces rows, for any functor of row_functors.h.
#pragma once

#include <numeric>

#include "held.cuh"
#include "team.cuh"

namespace custom_ops {

// After this many rows, the result's vectors cut a row in the same places again.
template <class T>
int period_of(const RowPlan& plan) {
  return kLanes<T> / std::gcd<int64_t>(plan.width, kLanes<T>);
}

// The most that one row touches.
template <class T>
int vectors_of(const RowPlan& plan) {
  return ceil_div(plan.width + kLanes<T> - kLanes<T> / period_of<T>(plan), kLanes<T>);
}

// Where the rows of one launch lie, and how teams cut them into chunks that fit in their registers.
template <class T, bool kRagged, int kItems>
struct RowLayout {
  Pointers<T, kRowOperands> data;
  const T *weight, *bias;
  int64_t first_row;  // of the whole call
  uint32_t rows;
  int width;
  TeamShape team;
  int chunks;
  Offsets<kRowOperands> last;
  Indexer<kRowOperands> starts;

  RowLayout(const RowPlan& whole, const Plan& part, uint32_t team_size)
      : data(part),
        weight(static_cast<const T*>(whole.weight)),
        bias(static_cast<const T*>(whole.bias)),
        first_row(part.first_index),
        rows(part.count()),
        width(whole.width),
        team(team_size),
        chunks(ceil_div(vectors_of<T>(whole), team.size * kItems)),
        starts(part) {
    for (int k = 0; k < kRowOperands; ++k) last.at[k] = part.last_offset(k);
  }

  // An operand that is absent has no strides, and stays null.
  DEVICE RowPointers<T> locate(uint32_t row, bool live = true) const {
    const Offsets<kRowOperands> offsets = starts.locate(row);
    RowPointers<T> pointers{{}, weight, bias, live ? width : 0, 0, true};
#pragma unroll
    for (int k = 0; k < kRowOperands; ++k) {
      pointers.at[k] = data.at[k] + offsets.at[k];
      pointers.inner &= !data.at[k] || (offsets.at[k] >= kLanes<T> && last.at[k] - offsets.at[k] >= kLanes<T>);
    }
    if constexpr (kRagged) {
      const int overhang = data.at[kResult] ? misalignment(pointers.at[kResult]) / sizeof(T) : overhang_of(row);
      pointers.overhang = live ? overhang : 0;
    }
    return pointers;
  }

  // In a contiguous result, if the rows are numbered.
  DEVICE int overhang_of(uint32_t row) const {
    return kRagged ? (static_cast<uint32_t>(first_row) + row) * width % kLanes<T> : 0;
  }

  // Keeps the memory busy while a team that has no loads in flight computes.
  template <class Functor>
  DEVICE void prefetch(uint32_t row, int chunk) const {
    const RowPointers<T> pointers = locate(row);
    const int length = team.size * kItems * kLanes<T>, first = chunk * length;
    const int count = first + length < width ? length : width - first;
#pragma unroll
    for (int k = kSource; k <= (Functor::kBackward ? kThird : kSecond); ++k) {
      if (!pointers.at[k]) continue;
      const char* from = reinterpret_cast<const char*>(pointers.at[k] + first);
      const int skipped = (kVectorBytes - misalignment(from)) % kVectorBytes;
      const int bytes = (count * static_cast<int>(sizeof(T)) - skipped) / kVectorBytes * kVectorBytes;
      if (bytes > 0) prefetch_to_l2(from + skipped, bytes);
    }
  }
};

// A team for each row. A row that fits in its registers is read once. Of a longer one, all chunks but the last are read
// again, from the end, so that as many as possible are still in the L2 cache.
template <class T, class Functor, bool kRagged>
struct Rows {
  static constexpr tuning::RowBlock kBlock = !Functor::kBackward ? tuning::kRowsForward
                                             : Functor::kIsNorm  ? tuning::kRowsOfNormBackward
                                                                 : tuning::kRowsOfSoftmaxBackward;
  static constexpr int kThreads = kBlock.threads, kResidentBlocks = 1, kItems = kBlock.vectors;
  using Shared = Team::Shared;

  Functor functor;
  uint32_t threads = 0, lead = 0;  // how many rows later the next block on this multiprocessor starts, if that matters
  RowLayout<T, kRagged, kItems> layout;

  Rows(const RowPlan& whole, const Plan& part, const Functor& functor, int multiprocessors)
      : functor(functor), layout(whole, part, team_size(vectors_of<T>(whole), part.count())) {
    threads = layout.team.threads;
    if (threads >= tuning::kMinTeamThatPrefetches) lead = multiprocessors * (kThreads / threads);
  }

  static uint32_t team_size(int64_t vectors, int64_t rows) {
    int64_t items = kItems;
    while (items > 1 && rows * vectors / items < tuning::kMinThreadsOfRows) items /= 2;
    return ceil_div(vectors, items * ceil_div(vectors, items * kThreads));  // chunks of equal length
  }

  uint32_t blocks() const { return ceil_div(layout.rows, layout.team.per_block); }

  DEVICE void cooperate(uint32_t block, uint32_t thread, Shared& shared) const {
    // From the end, as Flat goes, and for the same reason.
    const int wanted = layout.rows - 1 - layout.team.team(block, thread);
    const uint32_t row = wanted < 0 ? 0 : wanted, member = layout.team.member(thread);
    Held<T, Functor, kRagged, kItems> held(layout.locate(row, wanted >= 0), member, layout.team.size);
    auto state = functor.begin(layout.first_row + row);
#pragma unroll 1
    for (int chunk = 1;; ++chunk) {
      held.read();
      if (lead && thread == 0 && (chunk < layout.chunks || row >= lead)) {
        layout.template prefetch<Functor>(chunk < layout.chunks ? row : row - lead, chunk < layout.chunks ? chunk : 0);
      }
      functor.template gather<T>(state, held);
      if (chunk == layout.chunks) break;
      held.move_by(1);
    }
    Team team(layout.team, thread, shared);
    functor.template combine<T>(state, team);
    if (member == 0 && wanted >= 0) functor.keep(state, layout.first_row + row);
    if (!layout.data.at[kResult]) return;
#pragma unroll 1
    for (int chunk = layout.chunks - 1;; --chunk) {
      held.read_the_rest();
      held.write(functor, state);
      if (chunk == 0) break;
      held.move_by(-1);
      held.read(true);
    }
  }
};

// The same, for a functor that also sums columns. A team stays on one chunk of many rows, and leaves its sums in a row
// of `partial_sums`. If rows have several chunks, Rows must have combined them before.
template <class T, class Functor, bool kRagged>
struct RowsAndColumns {
  static constexpr tuning::RowBlock kBlock =
      Functor::kCentered ? tuning::kRowsWithTwoSums<kRagged> : tuning::kRowsWithOneSum;
  static constexpr int kThreads = kBlock.threads, kResidentBlocks = 1, kItems = kBlock.vectors;
  static constexpr int kCount = kLanes<T>;
  using Shared = Team::Shared;

  Functor functor;
  float* partial_sums = nullptr;
  uint32_t threads = 0, teams = 0;  // `teams` are on each chunk
  RowLayout<T, kRagged, kItems> layout;

  RowsAndColumns(const RowPlan& whole, const Plan& part, const Functor& functor, int multiprocessors)
      : functor(functor), layout(whole, part, team_size(vectors_of<T>(whole))) {
    threads = layout.team.threads;
    const int64_t resident = multiprocessors * (kThreads / threads) * layout.team.per_block;
    // All rows of a team are cut alike, so that each of its sums stays with one column.
    const int period = period_of<T>(whole);
    const int64_t worthwhile = std::max<int64_t>(multiprocessors, layout.rows / tuning::kMinRowsOfATeam);
    const int64_t most = std::max<int64_t>(1, std::min(resident / layout.chunks, worthwhile) / period) * period;
    teams = std::min(ceil_div(layout.rows, ceil_div(layout.rows, most) * period) * period, layout.rows);
  }

  static uint32_t team_size(int64_t vectors) {
    return vectors <= kItems * kThreads ? ceil_div(vectors, kItems) : tuning::kTeamOnAChunk;
  }

  uint32_t blocks() const { return ceil_div(teams, layout.team.per_block) * layout.chunks; }

  DEVICE void cooperate(uint32_t block, uint32_t thread, Shared& shared) const {
    const int chunk = block % layout.chunks, size = layout.team.size;
    const uint32_t own = layout.team.team(block / layout.chunks, thread), member = layout.team.member(thread);
    const int first = chunk * kItems * size + member;
    Team team(layout.team, thread, shared);
    float sums[Functor::kColumnSums][kItems * kCount] = {};
#pragma unroll 1
    for (int last = layout.rows - 1; last >= 0; last -= teams) {
      const bool live = own < teams && own <= last;
      const uint32_t row = live ? last - own : 0;
      Held<T, Functor, kRagged, kItems> held(layout.locate(row, live), first, size);
      auto state = functor.begin(layout.first_row + row);
      held.read();
      held.read_the_rest();
      if (member == 0 && size >= kWarp && row >= teams) layout.template prefetch<Functor>(row - teams, chunk);
      if (layout.chunks == 1) {
        functor.template gather<T>(state, held);
        functor.template combine<T>(state, team);
      } else {
        functor.recall(state, layout.first_row + row);
      }
      held.each_at([&](int place, Element e) {
#pragma unroll
        for (int which = 0; which < Functor::kColumnSums; ++which) {
          sums[which][place] += functor.column_term(which, state, e);
        }
      });
      if (layout.data.at[kResult]) held.write(functor, state);
    }
    if (own >= teams) return;
    using Piece = std::conditional_t<kRagged, float, Vector>;
    constexpr int kFloats = kLanesOf<float, Piece>;
    const int overhang = layout.overhang_of(layout.rows - 1 - own);
#pragma unroll
    for (int which = 0; which < Functor::kColumnSums; ++which) {
      float* to = partial_sums + (int64_t{own} * Functor::kColumnSums + which) * layout.width;
#pragma unroll
      for (int place = 0; place < kItems * kCount; place += kFloats) {
        const int column = (first + place / kCount * size) * kCount + place % kCount - overhang;
        const Piece piece = rounded<float, Piece>([&](int lane) { return sums[which][place + lane]; });
        if (column >= 0 && column < layout.width) store(reinterpret_cast<Piece*>(to + column), piece);
      }
    }
  }
};

}  // namespace custom_ops
