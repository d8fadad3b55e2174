// What one thread holds of a row, in vectors.
//
// A ragged row does not begin and end with a vector. It is cut where the vectors of its result lie, so that its first
// and last vectors hang over. Those lanes are loaded but never visited or stored.
#pragma once

#include "vectors.cuh"

namespace custom_ops {

template <class T>
struct RowPointers {
  T* at[kRowOperands];
  const T *weight, *bias;
  int width;     // 0 for a team that has no row
  int overhang;  // the lanes of the first vector that lie before the row
  bool inner;    // each operand goes on for a vector or more on both sides of the row
};

// The vectors of a row that one thread has in its registers. They lie a team's size apart.
template <class T, class Functor, bool kRagged, int kItems>
class Held {
 public:
  using Row = typename Functor::Row;
  static constexpr int kCount = kLanes<T>;
  static_assert(kItems * kCount <= 32, "each lane has a bit");

  DEVICE Held(const RowPointers<T>& row, int first, int spacing)
      : row_(row), first_(first * kCount - row.overhang), spacing_(spacing * kCount) {
    mark_lanes();
  }

  DEVICE void move_by(int chunks) {
    first_ += chunks * kItems * spacing_;
    mark_lanes();
  }

  // `again` if this thread has read these before, and has stored their sum if there is one.
  DEVICE void read(bool again = false) {
    const bool adds = Functor::kIsNorm && !Functor::kBackward && row_.at[kSecond];
    fetch(x_, adds && again ? row_.at[kThird] : row_.at[kSource]);
    if constexpr (Functor::kBackward) {
      fetch(second_, row_.at[kSecond]);
#pragma unroll
      for (int item = 0; item < kItems; ++item) fetch_columns(item);
    } else if (adds && !again) {
      fetch(second_, row_.at[kSecond]);
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        x_[item] = sum<T>(x_[item], second_[item]);
        if (has(item)) put(row_.at[kThird], item, x_[item]);
      }
    }
  }

  // What only finish() needs.
  DEVICE void read_the_rest() {
    if constexpr (Functor::kIsNorm && Functor::kBackward) {
      fetch(third_, row_.at[kThird], row_.at[kThird] != nullptr);
    } else if constexpr (!kRagged) {
#pragma unroll
      for (int item = 0; item < kItems; ++item) fetch_columns(item);
    }
  }

  DEVICE float first() const {
    const uint32_t lanes = lanes_of(0);
    float first = 0;
#pragma unroll
    for (int lane = kRagged ? kCount - 1 : 0; lane >= 0; --lane) {
      if (lanes >> lane & 1) first = lane_of<T>(x_[0], lane);
    }
    return first;
  }

  DEVICE int count() const {
    if constexpr (kRagged) return count_bits(lanes_);
    int count = 0;
#pragma unroll
    for (int item = 0; item < kItems; ++item) count += has(item) ? kCount : 0;
    return count;
  }

  template <class Visit>
  DEVICE void each(const Visit& visit) const {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (!has(item)) continue;
      const uint32_t lanes = lanes_of(item);
#pragma unroll
      for (int lane = 0; lane < kCount; ++lane) {
        if (lanes >> lane & 1) visit(element(item, lane));
      }
    }
  }

  // With each one's place in the registers. It also visits the lanes that hang over.
  template <class Visit>
  DEVICE void each_at(const Visit& visit) const {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (!has(item)) continue;
#pragma unroll
      for (int lane = 0; lane < kCount; ++lane) visit(item * kCount + lane, element(item, lane));
    }
  }

  DEVICE void write(const Functor& functor, const Row& state) {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (!has(item)) continue;
      if constexpr (kRagged && !Functor::kBackward) fetch_columns(item);  // shifting them all at once would spill
      const auto result = [&](int lane) { return functor.template finish<T>(state, element(item, lane)); };
      put(row_.at[kResult], item, rounded<T, Vector>(result));
    }
  }

 private:
  DEVICE Span<T> span(int item) const { return {first_ + item * spacing_, row_.width}; }
  DEVICE bool has(int item) const { return span(item).first < row_.width; }

  // A bit for each that lies in the row.
  DEVICE uint32_t lanes_of(int item) const {
    uint32_t lanes = kRagged ? lanes_ >> item * kCount & kWholeVector : kWholeVector;
    if constexpr (kRagged) asm volatile("" : "+r"(lanes));  // or the compiler keeps each bit in a register of its own
    return lanes;
  }

  DEVICE void mark_lanes() {
    if constexpr (kRagged) {
      lanes_ = 0;
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const int first = span(item).first, end = row_.width - first;
        const uint32_t before_end = end >= kCount ? kWholeVector : end > 0 ? (1u << end) - 1 : 0;
        lanes_ |= (item == 0 && first < 0 ? before_end >> -first << -first : before_end) << item * kCount;
      }
    }
  }

  DEVICE Element element(int item, int lane) const {
    const auto of = [&](const Vector(&vectors)[kItems]) { return lane_of<T>(vectors[item], lane); };
    return {of(x_), of(second_), of(third_), of(weight_), of(bias_)};
  }

  // From a row of any alignment. It loads nothing that lies outside it.
  DEVICE Vector from_anywhere(const T* row, int item) const {
    const T* from = row + span(item).first;
    const uint32_t shift = misalignment(from);
    const int before = shift / sizeof(T);
    if (span(item).inside_row(before, shift ? kCount - before : 0)) {
      const Vector low = load_aligned(from - before), high = shift ? load_aligned(from - before + kCount) : low;
      return Fetched<T>{low, high, shift}.shifted();
    }
    const uint32_t lanes = lanes_of(item);
    Lanes<T> gathered;
#pragma unroll
    for (int lane = 0; lane < kCount; ++lane) gathered.at[lane] = lanes >> lane & 1 ? load(from + lane) : T{};
    return bit_cast<Vector>(gathered);
  }

  DEVICE void fetch(Vector (&vectors)[kItems], const T* row, bool present = true) const {
    const bool aligned = !kRagged || misalignment(row - row_.overhang) == 0;
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const bool whole = !kRagged || (aligned && (row_.inner || span(item).inside_row()));
      vectors[item] = present && has(item) && whole ? load_aligned(row + span(item).first) : Vector{};
    }
    if (kRagged && present && !(aligned && row_.inner)) {
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        if (has(item) && !(aligned && span(item).inside_row())) vectors[item] = from_anywhere(row, item);
      }
    }
  }

  DEVICE void fetch_columns(int item) {
    const auto of = [&](const T* row, float otherwise) {
      if (!(row && has(item))) return rounded<T, Vector>([&](int) { return otherwise; });
      return kRagged ? from_anywhere(row, item) : load_aligned(row + span(item).first);
    };
    if constexpr (Functor::kIsNorm) {
      weight_[item] = of(row_.weight, 1);
      if constexpr (Functor::kCentered && !Functor::kBackward) bias_[item] = of(row_.bias, 0);
    }
  }

  DEVICE void put(T* row, int item, const Vector& vector) const {
    T* to = row + span(item).first;
    const uint32_t lanes = lanes_of(item);
    if (lanes == kWholeVector) return store(reinterpret_cast<Vector*>(to), vector);
#pragma unroll
    for (int lane = 0; lane < kCount; ++lane) {
      if (lanes >> lane & 1) store(to + lane, bit_cast<Lanes<T>>(vector).at[lane]);
    }
  }

  static constexpr uint32_t kWholeVector = (1u << kCount) - 1;

  RowPointers<T> row_;
  int first_, spacing_;  // in elements
  uint32_t lanes_;       // of a ragged row: those that lie in it
  Vector x_[kItems] = {}, second_[kItems] = {}, third_[kItems] = {}, weight_[kItems] = {}, bias_[kItems] = {};
};

}  // namespace custom_ops
