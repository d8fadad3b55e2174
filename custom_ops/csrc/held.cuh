// What one thread holds of a row. A Unit is a Vector, or a T where rows are ragged.
#pragma once

#include "vectors.cuh"

namespace custom_ops {

template <class T, class Unit>
struct RowPointers {
  Unit* at[kRowOperands];
  const Unit *weight, *bias;
};

// The units of a row that one thread has in its registers. They lie a team's size apart.
template <class T, class Functor, class Unit, int kItems>
class Held {
 public:
  using Row = typename Functor::Row;
  static constexpr int kCount = kLanesOf<T, Unit>;

  DEVICE Held(const RowPointers<T, Unit>& row, int first, int spacing, int end)
      : row_(row), first_(first), spacing_(spacing), end_(end) {}

  DEVICE void move_by(int chunks) { first_ += chunks * kItems * spacing_; }

  // `again` if this thread has read these before, and has stored their sum if there is one.
  DEVICE void read(bool again = false) {
    const bool adds = Functor::kIsNorm && !Functor::kBackward && row_.at[kSecond];
    fetch(x_, adds && again ? row_.at[kThird] : row_.at[kSource]);
    if constexpr (Functor::kBackward) {
      fetch(second_, row_.at[kSecond]);
      if constexpr (Functor::kIsNorm) fetch_or(weight_, row_.weight, 1);
    } else if (adds && !again) {
      fetch(second_, row_.at[kSecond]);
#pragma unroll
      for (int item = 0; item < kItems; ++item) x_[item] = sum<T>(x_[item], second_[item]);
      put(x_, row_.at[kThird]);
    }
  }

  // What only finish() needs.
  DEVICE void read_the_rest() {
    if constexpr (Functor::kIsNorm && Functor::kBackward) {
      fetch_or(third_, row_.at[kThird], 0);
    } else if constexpr (Functor::kIsNorm) {
      fetch_or(weight_, row_.weight, 1);
      if constexpr (Functor::kCentered) fetch_or(bias_, row_.bias, 0);
    }
  }

  DEVICE float first() const { return lane_of<T>(x_[0], 0); }

  DEVICE int count() const {
    int count = 0;
#pragma unroll
    for (int item = 0; item < kItems; ++item) count += has(item) ? kCount : 0;
    return count;
  }

  template <class Visit>
  DEVICE void each(const Visit& visit) const {
    each_at([&](int, Element e) { visit(e); });
  }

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
      const auto result = [&](int lane) { return functor.template finish<T>(state, element(item, lane)); };
      store(row_.at[kResult] + position(item), rounded<T, Unit>(result));
    }
  }

 private:
  DEVICE int position(int item) const { return first_ + item * spacing_; }
  DEVICE bool has(int item) const { return position(item) < end_; }

  DEVICE Element element(int item, int lane) const {
    const auto of = [&](const Unit(&units)[kItems]) { return lane_of<T>(units[item], lane); };
    return {of(x_), of(second_), of(third_), of(weight_), of(bias_)};
  }

  DEVICE void fetch(Unit (&units)[kItems], const Unit* from) const {
#pragma unroll
    for (int item = 0; item < kItems; ++item) units[item] = has(item) ? load(from + position(item)) : Unit{};
  }

  DEVICE void fetch_or(Unit (&units)[kItems], const Unit* from, float otherwise) const {
    const Unit constant = rounded<T, Unit>([&](int) { return otherwise; });
#pragma unroll
    for (int item = 0; item < kItems; ++item) units[item] = from && has(item) ? load(from + position(item)) : constant;
  }

  DEVICE void put(const Unit (&units)[kItems], Unit* to) const {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (has(item)) store(to + position(item), units[item]);
    }
  }

  RowPointers<T, Unit> row_;
  int first_, spacing_, end_;
  Unit x_[kItems] = {}, second_[kItems] = {}, third_[kItems] = {}, weight_[kItems] = {}, bias_[kItems] = {};
};

}  // namespace custom_ops
