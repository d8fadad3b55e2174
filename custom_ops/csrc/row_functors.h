// What the norms and softmax compute for one row, all in float32. rows.cuh runs them.
//
// A team of threads shares a row. Each thread has a Row of its own, on which the kernel calls:
// - begin(row), to make it;
// - gather(state, held), for each batch of elements that the thread holds. held.each(visit) visits them;
// - combine(state, team), after which all threads of the team know the same;
// - keep(state, row), in one thread, to store what a later kernel needs;
// - finish(state, element), for each result. The kernel rounds it to T.
#pragma once

#include "scalar_math.h"

namespace custom_ops {

struct Element {
  float x;
  float grad, grad_of_sum;  // in a backward pass
  float weight, bias;       // 1 and 0 where there is none
};

// Of each row. A forward pass writes those that are not null.
struct Statistics {
  float *rstd, *mean;
};

struct RmsNorm {
  static constexpr bool kBackward = false, kIsNorm = true, kCentered = false;
  Statistics statistics;
  float width, eps, weight_offset;

  struct Row {
    float squares, rstd;
  };

  HOST_DEVICE Row begin(int64_t) const { return {}; }

  template <class T, class Held>
  HOST_DEVICE void gather(Row& row, const Held& held) const {
    held.each([&](Element e) { row.squares = fmaf(e.x, e.x, row.squares); });
  }

  template <class T, class Team>
  HOST_DEVICE void combine(Row& row, Team& team) const {
    team.sum(row.squares);
    row.rstd = inverse_root(row.squares / width + eps);
  }

  HOST_DEVICE void keep(const Row& row, int64_t index) const {
    if (statistics.rstd) statistics.rstd[index] = row.rstd;
  }

  template <class T>
  HOST_DEVICE float finish(const Row& row, Element e) const { return e.x * row.rstd * (e.weight + weight_offset); }
};

// Each thread measures from its own first element, so that a mean far from zero cancels nothing.
struct LayerNorm {
  static constexpr bool kBackward = false, kIsNorm = true, kCentered = true;
  Statistics statistics;
  float width, eps;

  struct Row {
    float origin, count, sum, squares;
    float mean, rstd;
  };

  HOST_DEVICE Row begin(int64_t) const { return {}; }

  template <class T, class Held>
  HOST_DEVICE void gather(Row& row, const Held& held) const {
    if (row.count == 0) row.origin = held.first();
    row.count += held.count();
    held.each([&](Element e) {
      const float distance = e.x - row.origin;
      row.sum += distance;
      row.squares = fmaf(distance, distance, row.squares);
    });
  }

  // The second sum also finds what the first lost to rounding, so the mean of equal elements is exact.
  template <class T, class Team>
  HOST_DEVICE void combine(Row& row, Team& team) const {
    const float inverse_width = 1 / width;
    float rough_mean = fmaf(row.count * inverse_width, row.origin, row.sum * inverse_width);
    team.sum(rough_mean);
    const float shift = row.count > 0 ? row.origin - rough_mean : 0;
    float sum = fmaf(row.count, shift, row.sum), squares = fmaf(shift, sum + row.sum, row.squares);
    team.sum(sum, squares);
    const float rest = sum * inverse_width, variance = fmaf(-rest, rest, squares * inverse_width);
    row.mean = rough_mean + rest;
    row.rstd = inverse_root((variance < 0 ? 0 : variance) + eps);
  }

  HOST_DEVICE void keep(const Row& row, int64_t index) const {
    if (statistics.rstd) statistics.rstd[index] = row.rstd, statistics.mean[index] = row.mean;
  }

  template <class T>
  HOST_DEVICE float finish(const Row& row, Element e) const {
    return fmaf((e.x - row.mean) * row.rstd, e.weight, e.bias);
  }
};

template <bool kOfLayerNorm>
struct NormBackward {
  static constexpr bool kBackward = true, kIsNorm = true, kCentered = kOfLayerNorm;
  Statistics statistics;
  float inverse_width, weight_offset;
  float* means = nullptr;  // two for each row, where one kernel combines and another finishes

  struct Row {
    float rstd, mean;
    float along, plain;  // the means of the weighted gradient, times the normalized element and alone
  };

  HOST_DEVICE Row begin(int64_t index) const {
    return {statistics.rstd[index], kCentered ? statistics.mean[index] : 0};
  }

  template <class T, class Held>
  HOST_DEVICE void gather(Row& row, const Held& held) const {
    held.each([&](Element e) {
      row.along = fmaf(weighted(e), normalized(row, e), row.along);
      if constexpr (kCentered) row.plain += weighted(e);
    });
  }

  template <class T, class Team>
  HOST_DEVICE void combine(Row& row, Team& team) const {
    if constexpr (kCentered) {
      team.sum(row.along, row.plain);
      row.plain *= inverse_width;
    } else {
      team.sum(row.along);
    }
    row.along *= inverse_width;
  }

  HOST_DEVICE void keep(const Row& row, int64_t index) const {
    if (means) means[2 * index] = row.along, means[2 * index + 1] = row.plain;
  }

  HOST_DEVICE void recall(Row& row, int64_t index) const {
    row.along = means[2 * index], row.plain = means[2 * index + 1];
  }

  template <class T>
  HOST_DEVICE float finish(const Row& row, Element e) const {
    const float centered = kCentered ? weighted(e) - row.plain : weighted(e);
    return fmaf(fmaf(-row.along, normalized(row, e), centered), row.rstd, e.grad_of_sum);
  }

  // The gradients of the weight and of the bias are the sums of these over all rows.
  static constexpr int kColumnSums = 1 + kCentered;
  HOST_DEVICE float column_term(int which, const Row& row, Element e) const {
    return which == 0 ? e.grad * normalized(row, e) : e.grad;
  }

 private:
  // Unfused, so that it cancels with its own mean in a row of one.
  HOST_DEVICE float weighted(Element e) const {
    return kCentered ? unfused_product(e.grad, e.weight) : e.grad * (e.weight + weight_offset);
  }
  HOST_DEVICE float normalized(const Row& row, Element e) const {
    return (kCentered ? e.x - row.mean : e.x) * row.rstd;
  }
};

struct Softmax {
  static constexpr bool kBackward = false, kIsNorm = false;

  struct Row {
    float top, sum;
  };

  // Finite, so that a thread which holds only -inf adds nothing to the sum.
  HOST_DEVICE Row begin(int64_t) const { return {-FLT_MAX, 0}; }

  template <class T, class Held>
  HOST_DEVICE void gather(Row& row, const Held& held) const {
    float top = row.top;
    held.each([&](Element e) { top = fmaxf(top, e.x); });
    raise<T>(row, top);
    held.each([&](Element e) { row.sum += term<T>(e.x - top); });
  }

  template <class T, class Team>
  HOST_DEVICE void combine(Row& row, Team& team) const {
    raise<T>(row, team.max(row.top));
    team.sum(row.sum);
    row.sum = 1 / row.sum;
  }

  HOST_DEVICE void keep(const Row&, int64_t) const {}

  template <class T>
  HOST_DEVICE float finish(const Row& row, Element e) const { return exp_for<T>(e.x - row.top) * row.sum; }

 private:
  // The sum is 1 or more, so its terms may underflow early.
  template <class T>
  HOST_DEVICE static float term(float x) { return sizeof(T) == 2 ? fast_exp2(x * kLog2E) : expf(x); }

  template <class T>
  HOST_DEVICE static void raise(Row& row, float top) {
    row.sum *= term<T>(row.top - top);
    row.top = top;
  }
};

// Its source is softmax's result.
struct SoftmaxBackward {
  static constexpr bool kBackward = true, kIsNorm = false;

  struct Row {
    float along;
  };

  HOST_DEVICE Row begin(int64_t) const { return {}; }

  template <class T, class Held>
  HOST_DEVICE void gather(Row& row, const Held& held) const {
    held.each([&](Element e) { row.along = fmaf(e.x, e.grad, row.along); });
  }

  template <class T, class Team>
  HOST_DEVICE void combine(Row& row, Team& team) const { team.sum(row.along); }

  HOST_DEVICE void keep(const Row&, int64_t) const {}

  template <class T>
  HOST_DEVICE float finish(const Row& row, Element e) const { return e.x * (e.grad - row.along); }
};

}  // namespace custom_ops
