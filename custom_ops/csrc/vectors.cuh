// Sixteen bytes at a time: reading them from any address, applying a functor to them, and writing them.
#pragma once

#include <type_traits>

#include "gpu.cuh"

namespace custom_ops {

// Vectors travel as words: as 16-bit lanes they would be taken apart and put together again at every branch.
using Vector = uint4;
static_assert(sizeof(Vector) == kVectorBytes);

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int kCount = kLanes<T>>
struct Lanes {
  T at[kCount];
};

// What one thread has loaded from each input. The size is never 0, which C++ forbids.
template <class Unit, class Functor>
using Arguments = Lanes<Unit, (Functor::kInputs > 0 ? Functor::kInputs : 1)>;

template <class T, class Functor>
DEVICE auto call(const Functor& functor, const Arguments<T, Functor>& in, int64_t first, int lane) {
  if constexpr (Functor::kInputs == 0) {
    return functor(first, lane);
  } else if constexpr (Functor::kInputs == 1) {
    return functor(in.at[0]);
  } else {
    return functor(in.at[0], in.at[1]);
  }
}

template <class T, class Result>
DEVICE T round_to(Result result) {
  if constexpr (std::is_same_v<Result, double> && sizeof(T) == 2) {
    return T(static_cast<float>(result));  // by way of float32, as torch goes
  } else {
    return static_cast<T>(result);
  }
}

// A functor that declares kTakesUnits is given whole vectors, and rounds for itself.
template <class T, class Functor, class Unit>
  requires Functor::kTakesUnits
DEVICE Unit apply(const Functor& functor, const Lanes<Unit, Functor::kInputs>& in, int64_t) {
  return functor.template of<T>(in);
}

template <class Functor>
concept TakesElements = !requires { Functor::kTakesUnits; };

template <class T, TakesElements Functor>
DEVICE T apply(const Functor& functor, const Arguments<T, Functor>& in, int64_t index) {
  return round_to<T>(call<T>(functor, in, index, 0));
}

// A Unit is a Vector or a T.
template <class T, class Unit>
inline constexpr int kLanesOf = sizeof(Unit) / sizeof(T);

template <class T, class Unit>
DEVICE float lane_of(const Unit& unit, int lane) {
  if constexpr (std::is_same_v<T, __nv_bfloat16> && std::is_same_v<Unit, Vector>) {
    const uint32_t pair = bit_cast<Lanes<uint32_t>>(unit).at[lane / 2];  // one instruction for either half
    return bit_cast<float>(lane % 2 ? pair & 0xffff0000u : pair << 16);
  } else {
    return bit_cast<Lanes<T, kLanesOf<T, Unit>>>(unit).at[lane];
  }
}

// The unit whose lanes are result(0), result(1) and so on.
template <class T, class Unit, class Result>
DEVICE Unit rounded(const Result& result) {
  if constexpr (!std::is_same_v<Unit, Vector>) {
    return round_to<T>(result(0));
  } else if constexpr (sizeof(T) == 2 && std::is_floating_point_v<decltype(result(0))>) {
    Lanes<uint32_t> pairs;  // one instruction rounds two lanes
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (std::is_same_v<T, __half>) {
        pairs.at[i] = bit_cast<uint32_t>(__floats2half2_rn(result(2 * i), result(2 * i + 1)));
      } else {
        pairs.at[i] = bit_cast<uint32_t>(__floats2bfloat162_rn(result(2 * i), result(2 * i + 1)));
      }
    }
    return bit_cast<Vector>(pairs);
  } else {
    Lanes<T> lanes;
#pragma unroll
    for (int lane = 0; lane < kLanes<T>; ++lane) lanes.at[lane] = round_to<T>(result(lane));
    return bit_cast<Vector>(lanes);
  }
}

template <class T, TakesElements Functor>
DEVICE Vector apply(const Functor& functor, const Arguments<Vector, Functor>& in, int64_t first) {
  return rounded<T, Vector>([&](int lane) {
    Arguments<T, Functor> elements;
#pragma unroll
    for (int k = 0; k < Functor::kInputs; ++k) elements.at[k] = bit_cast<Lanes<T>>(in.at[k]).at[lane];
    return call<T>(functor, elements, first, lane);
  });
}

// Rounded to T, as each of torch's steps is before the next reads it.
template <class T, class Unit, class Operation>
DEVICE Unit lane_by_lane(Unit a, Unit b, Operation operation) {
  if constexpr (std::is_same_v<Unit, Vector>) {
    using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
    using Word = std::conditional_t<sizeof(T) == 2, Pair, float>;
    const auto of = [&](uint32_t a, uint32_t b) {
      return bit_cast<uint32_t>(operation(bit_cast<Word>(a), bit_cast<Word>(b)));
    };
    return {of(a.x, b.x), of(a.y, b.y), of(a.z, b.z), of(a.w, b.w)};
  } else {
    return T(operation(static_cast<float>(a), static_cast<float>(b)));
  }
}

template <class T, class Unit>
DEVICE Unit sum(Unit a, Unit b) {
  return lane_by_lane<T>(a, b, [](auto a, auto b) { return a + b; });
}

template <class T, class Unit>
DEVICE Unit product(Unit a, Unit b) {
  return lane_by_lane<T>(a, b, [](auto a, auto b) { return a * b; });
}

template <class T>
DEVICE Vector splat(T value) {
  Lanes<T> lanes;
#pragma unroll
  for (int lane = 0; lane < kLanes<T>; ++lane) lanes.at[lane] = value;
  return bit_cast<Vector>(lanes);
}

DEVICE uint32_t misalignment(const void* address) { return reinterpret_cast<uintptr_t>(address) % kVectorBytes; }

template <class T>
DEVICE Vector load_aligned(const T* address) {
  return load(reinterpret_cast<const Vector*>(address));
}

// Memory that holds a vector's lanes. They are picked out later, so that several loads can be in flight.
template <class T>
struct Fetched {
  enum Lie : uint32_t { kEvenLanes = kVectorBytes, kOddLanes, kFirstLaneOnly };

  Vector low, high;
  uint32_t lie;  // one of the above, or how many bytes into `low` the lanes begin

  DEVICE Vector lanes() const {
    if (lie == 0) return low;
    if (lie < kVectorBytes) return shifted();
    const auto wide = bit_cast<Lanes<T, 2 * kLanes<T>>>(Lanes<Vector, 2>{{low, high}});
    if (lie == kFirstLaneOnly) return splat(wide.at[0]);
    Lanes<T> picked;
#pragma unroll
    for (int i = 0; i < kLanes<T>; ++i) picked.at[i] = lie == kEvenLanes ? wide.at[2 * i] : wide.at[2 * i + 1];
    return bit_cast<Vector>(picked);
  }

  DEVICE Vector shifted() const {
    uint32_t word[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    // Selects, because an index known only at run time would move the words to local memory.
#pragma unroll
    for (int i = 0; i < 6; ++i) word[i] = lie & 8 ? word[i + 2] : word[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) word[i] = lie & 4 ? word[i + 1] : word[i];
    if constexpr (sizeof(T) < 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) word[i] = (uint64_t{word[i + 1]} << 32 | word[i]) >> (lie % 4 * 8);
    }
    return {word[0], word[1], word[2], word[3]};
  }
};

// One element of 16 or 32 bits, in the low end of a word.
template <class T>
DEVICE uint32_t load_word(const T* address) {
  return load(reinterpret_cast<const std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>*>(address));
}

// The part of a row that one aligned vector of the output covers. It may hang over either end, or miss the row.
template <class T>
struct Span {
  int first, length;  // the position of lane 0 in the row, and the row's length

  DEVICE bool touches_row() const { return first < length && first + kLanes<T> > 0; }
  DEVICE bool inside_row(int room_before = 0, int room_after = 0) const {
    return first >= room_before && first + kLanes<T> + room_after <= length;
  }

  // Lanes that hang over repeat the row's first or last element.
  DEVICE Vector gather(const T* row, int step) const {
    Lanes<T> lanes;
#pragma unroll
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const int position = first + lane < 0 ? 0 : first + lane >= length ? length - 1 : first + lane;
      lanes.at[lane] = load(row + static_cast<uint32_t>(position * step));
    }
    return bit_cast<Vector>(lanes);
  }

  // From a row of any alignment, whose step is 0, 1 or 2. What it loads beside the lanes lies between the row's ends.
  DEVICE Fetched<T> fetch(const T* row, int step) const {
    Fetched<T> fetched{};
    const T* address = row + first * step;
    const uint32_t shift = misalignment(address);
    const int before = shift / sizeof(T);
    if (step == 0) {
      fetched.low.x = load_word(row);
      fetched.lie = Fetched<T>::kFirstLaneOnly;
    } else if (step == 1 ? inside_row(before, shift ? kLanes<T> - before : 0) : before <= 1 && inside_row(1, 1)) {
      fetched.lie = step == 1 ? shift : Fetched<T>::kEvenLanes + before;
      fetched.low = load_aligned(address - before);
      if (fetched.lie != 0) fetched.high = load_aligned(address - before + kLanes<T>);
    } else {
      fetched.low = gather(row, step);
      fetched.lie = 0;
    }
    return fetched;
  }

  DEVICE void write(T* row, const Vector& vector) const {
    if (inside_row()) return store(reinterpret_cast<Vector*>(row + first), vector);
    const auto lanes = bit_cast<Lanes<T>>(vector);
#pragma unroll
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      if (first + lane >= 0 && first + lane < length) store(row + first + lane, lanes.at[lane]);
    }
  }
};

}  // namespace custom_ops
