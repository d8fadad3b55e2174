// Whether strided views share memory. Exact, so that interleaved views such as x[::2] and x[1::2] are let through.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "plan.h"

namespace custom_ops {

// A sum of terms stride * i, each i free in [0, most]. Two elements meet where such a sum equals their distance.
class StridedSum {
 public:
  void add(int64_t stride, int64_t most) {
    if (stride == 0 || most == 0) return;
    Term* place = std::find_if(terms_, terms_ + size_, [&](const Term& term) { return term.stride <= stride; });
    if (place != terms_ + size_ && place->stride == stride) {
      place->most += most;
    } else {
      std::copy_backward(place, terms_ + size_, terms_ + size_ + 1);
      *place = {stride, most};
      ++size_;
    }
    reach_ += stride * most;
  }

  // The problem is NP-hard. Views made by slicing take a few steps; one that uses up the budget counts as overlapping.
  bool can_equal(int64_t target) {
    budget_ = 1 << 20;
    return search(0, target, reach_);
  }

 private:
  struct Term {
    int64_t stride, most;
  };

  bool search(int first, int64_t target, int64_t reach) {
    if (target < 0 || target > reach) return false;
    if (target == 0 || --budget_ < 0) return true;
    int64_t divisor = 0;
    for (int t = first; t < size_; ++t) divisor = std::gcd(divisor, terms_[t].stride);
    if (target % divisor != 0) return false;
    const auto [stride, most] = terms_[first];
    const int64_t rest = reach - stride * most;
    for (int64_t i = std::min(most, target / stride); i >= 0 && target - i * stride <= rest; --i) {
      if (search(first + 1, target - i * stride, rest)) return true;
    }
    return false;
  }

  Term terms_[130];  // largest stride first
  int size_ = 0;
  int64_t reach_ = 0;
  int budget_ = 0;
};

// Whether two elements of the output lie at one address.
inline bool output_overlaps_itself(const Plan& plan) {
  // Let d be the first dimension in which the two differ: by 1 to size - 1 there, and by anything in the later ones.
  for (int d = 0; d < plan.rank; ++d) {
    const Dim& dim = plan.dims[d];
    if (dim.size == 1) continue;
    StridedSum sum;
    sum.add(dim.stride[0], dim.size - 2);
    int64_t target = -dim.stride[0];
    for (int later = d + 1; later < plan.rank; ++later) {
      sum.add(plan.dims[later].stride[0], 2 * (plan.dims[later].size - 1));
      target += plan.dims[later].stride[0] * (plan.dims[later].size - 1);
    }
    if (sum.can_equal(target)) return true;
  }
  return false;
}

// Whether an input shares memory with the output in any way but element for element.
inline bool partly_overlaps_output(const Plan& plan, int input) {
  bool identical = plan.data[input] == plan.data[0];
  for (int d = 0; d < plan.rank; ++d) identical &= plan.dims[d].stride[input] == plan.dims[d].stride[0];
  if (identical) return false;

  // The input is counted backwards from its last element.
  StridedSum sum;
  int64_t target = (plan.data[input] - plan.data[0]) / plan.element_bytes;
  for (int d = 0; d < plan.rank; ++d) {
    const Dim& dim = plan.dims[d];
    sum.add(dim.stride[0], dim.size - 1);
    sum.add(dim.stride[input], dim.size - 1);
    target += dim.stride[input] * (dim.size - 1);
  }
  return sum.can_equal(target);
}

}  // namespace custom_ops
