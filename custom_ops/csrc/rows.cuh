// The kernel that reduces rows, for any functor of row_functors.h.
#pragma once

#include "held.cuh"
#include "team.cuh"

namespace custom_ops {

// Where the rows of one launch lie, and how teams cut them into chunks that fit in their registers.
template <class T, class Unit, int kItems>
struct RowLayout {
  Pointers<T, kRowOperands> data;
  const Unit *weight, *bias;
  int64_t first_row;  // of the whole call
  uint32_t rows;
  int units;  // of a row
  TeamShape team;
  int chunks;
  Indexer<kRowOperands> starts;

  RowLayout(const RowPlan& whole, const Plan& part, uint32_t team_size)
      : data(part),
        weight(static_cast<const Unit*>(whole.weight)),
        bias(static_cast<const Unit*>(whole.bias)),
        first_row(part.first_index),
        rows(part.count()),
        units(whole.width / kLanesOf<T, Unit>),
        team(team_size),
        chunks(ceil_div(units, team.size * kItems)),
        starts(part) {}

  // An operand that is absent has no strides, and stays null.
  DEVICE RowPointers<T, Unit> locate(uint32_t row) const {
    const Offsets<kRowOperands> offsets = starts.locate(row);
    RowPointers<T, Unit> pointers{{}, weight, bias};
#pragma unroll
    for (int k = 0; k < kRowOperands; ++k) pointers.at[k] = reinterpret_cast<Unit*>(data.at[k] + offsets.at[k]);
    return pointers;
  }

  // Keeps the memory busy while a team that has no loads in flight computes.
  template <class Functor>
  DEVICE void prefetch(uint32_t row, int chunk) const {
    const RowPointers<T, Unit> pointers = locate(row);
    const int length = team.size * kItems, first = chunk * length;
    const int end = first + length < units ? first + length : units;
#pragma unroll
    for (int k = kSource; k <= (Functor::kBackward ? kThird : kSecond); ++k) {
      if (!pointers.at[k]) continue;
      const char* from = reinterpret_cast<const char*>(pointers.at[k] + first);
      const int skipped = (kVectorBytes - misalignment(from)) % kVectorBytes;
      const int bytes = (static_cast<int>((end - first) * sizeof(Unit)) - skipped) / kVectorBytes * kVectorBytes;
      if (bytes > 0) prefetch_to_l2(from + skipped, bytes);
    }
  }
};

template <class T, class Unit>
constexpr int items_of(tuning::RowBlock block) {
  return std::is_same_v<Unit, Vector> ? block.vectors : block.elements;
}

// A team for each row. A row that fits in its registers is read once. Of a longer one, all chunks but the last are read
// again, from the end, so that as many as possible are still in the L2 cache.
template <class T, class Functor, class Unit>
struct Rows {
  static constexpr tuning::RowBlock kBlock = !Functor::kBackward ? tuning::kRowsForward
                                             : Functor::kIsNorm  ? tuning::kRowsOfNormBackward
                                                                 : tuning::kRowsOfSoftmaxBackward;
  static constexpr int kThreads = kBlock.threads, kResidentBlocks = kBlock.resident, kItems = items_of<T, Unit>(kBlock);
  using Shared = Team::Shared;

  Functor functor;
  uint32_t threads = 0, lead = 0;  // how many rows later the next block on this multiprocessor starts, if that matters
  RowLayout<T, Unit, kItems> layout;

  Rows(const RowPlan& whole, const Plan& part, const Functor& functor, int multiprocessors)
      : functor(functor), layout(whole, part, team_size(whole.width / kLanesOf<T, Unit>, part.count())) {
    threads = layout.team.threads;
    if (threads >= tuning::kMinTeamThatPrefetches) lead = multiprocessors * (kThreads * kResidentBlocks / threads);
  }

  static uint32_t team_size(int64_t units, int64_t rows) {
    int64_t items = kItems;
    while (items > 1 && rows * units / items < tuning::kMinThreadsOfRows) items /= 2;
    return ceil_div(units, items * ceil_div(units, items * kThreads));  // chunks of equal length
  }

  uint32_t blocks() const { return ceil_div(layout.rows, layout.team.per_block); }

  DEVICE void cooperate(uint32_t block, uint32_t thread, Shared& shared) const {
    // From the end, as Flat goes, and for the same reason.
    const int wanted = layout.rows - 1 - layout.team.team(block, thread);
    const uint32_t row = wanted < 0 ? 0 : wanted, member = layout.team.member(thread);
    Held<T, Functor, Unit, kItems> held(layout.locate(row), member, layout.team.size, wanted < 0 ? 0 : layout.units);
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
template <class T, class Functor, class Unit>
struct RowsAndColumns {
  static constexpr tuning::RowBlock kBlock = Functor::kCentered ? tuning::kRowsWithTwoSums : tuning::kRowsWithOneSum;
  static constexpr int kThreads = kBlock.threads, kResidentBlocks = kBlock.resident, kItems = items_of<T, Unit>(kBlock);
  static constexpr int kCount = kLanesOf<T, Unit>;
  using Shared = Team::Shared;

  Functor functor;
  float* partial_sums = nullptr;
  uint32_t threads = 0, teams = 0;  // `teams` are on each chunk
  RowLayout<T, Unit, kItems> layout;

  RowsAndColumns(const RowPlan& whole, const Plan& part, const Functor& functor, int multiprocessors)
      : functor(functor), layout(whole, part, team_size(whole.width / kCount)) {
    threads = layout.team.threads;
    const int64_t resident = multiprocessors * (kThreads * kResidentBlocks / threads) * layout.team.per_block;
    teams = ceil_div(layout.rows, ceil_div(layout.rows, std::max<int64_t>(1, resident / layout.chunks)));
  }

  static uint32_t team_size(int64_t units) {
    return units <= kItems * kThreads ? ceil_div(units, kItems) : tuning::kTeamOnAChunk;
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
      Held<T, Functor, Unit, kItems> held(layout.locate(row), first, size, live ? layout.units : 0);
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
    using Piece = std::conditional_t<kCount == 1, float, Vector>;
    constexpr int kFloats = kLanesOf<float, Piece>;
#pragma unroll
    for (int which = 0; which < Functor::kColumnSums; ++which) {
      float* to = partial_sums + (int64_t{own} * Functor::kColumnSums + which) * layout.units * kCount;
#pragma unroll
      for (int place = 0; place < kItems * kCount; place += kFloats) {
        const int unit = first + place / kCount * size;
        const Piece piece = rounded<float, Piece>([&](int lane) { return sums[which][place + lane]; });
        if (unit < layout.units) store(reinterpret_cast<Piece*>(to + unit * kCount + place % kCount), piece);
      }
    }
  }
};

}  // namespace custom_ops
