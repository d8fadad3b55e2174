// activation(x + add) * mul, and both of its gradients, each in one pass. Every step is rounded as torch's would be.
//
// These move so many bytes for each element that one kernel can pick among all functors as it runs.
#include "activations.cuh"

namespace custom_ops {

template <class T, bool kBackward, class Unit>
struct Gated {
  static constexpr tuning::Block kBlock = std::is_same_v<Unit, Vector> ? tuning::kGated : tuning::kGatedElements;
  static constexpr int kThreads = kBlock.threads, kItems = kBlock.items;
  enum Operand { kOut, kX, kMul, kAdd, kGrad, kOfMul };
  static constexpr int kOperands = kBackward ? kOfMul + 1 : kAdd + 1;

  AnyActivation any;
  bool adds;
  uint32_t count;
  Pointers<Unit, kOperands> data;
  Indexer<kOperands> units;

  // The plan counts in units.
  Gated(const Plan& plan, const AnyActivation& any, bool adds)
      : any(any), adds(adds), count(plan.count()), data(plan), units(plan) {}

  uint32_t blocks() const { return ceil_div(count, kThreads * kItems); }

  DEVICE void run(uint32_t block, uint32_t thread) const {
    // From the end, as Flat goes, and for the same reason.
    const uint32_t first = ((count - 1) / (kThreads * kItems) - block) * (kThreads * kItems) + thread;
    uint32_t positions[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) positions[item] = first + item * kThreads;
    Offsets<kOperands> offsets[kItems];
    units.locate(positions, offsets);
    const auto read = [&](int k, int item) {
      return first + item * kThreads < count ? load(data.at[k] + offsets[item].at[k]) : Unit{};
    };
    Unit x[kItems], mul[kItems], grad[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      x[item] = read(kX, item), mul[item] = read(kMul, item);
      if constexpr (kBackward) grad[item] = read(kGrad, item);
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (adds) x[item] = sum<T>(x[item], read(kAdd, item));
    }
    compute(AllFunctors(), x, mul, grad);
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (first + item * kThreads >= count) return;
      store(data.at[kOut] + offsets[item].at[kOut], x[item]);
      if constexpr (kBackward) store(data.at[kOfMul] + offsets[item].at[kOfMul], mul[item]);
    }
  }

  template <class... Functors>
  DEVICE void compute(FunctorList<Functors...>, Unit* x, Unit* mul, const Unit* grad) const {
    (void)(compute_if_held<Functors>(x, mul, grad) || ...);
  }

  // Leaves the result in x, or each gradient in the place of its input.
  template <class Functor>
  DEVICE bool compute_if_held(Unit* x, Unit* mul, const Unit* grad) const {
    if constexpr (kIsComputeBound<Functor> && std::is_same_v<Unit, Vector>) {
      return false;
    } else {
      if (!any.holds<Functor>()) return false;
      const Functor functor = any.as<Functor>();
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const Unit activated = evaluate<T>(std::false_type(), functor, x[item], x[item]);
        if constexpr (kBackward) {
          x[item] = evaluate<T>(std::true_type(), functor, x[item], product<T>(grad[item], mul[item]));
          mul[item] = product<T>(grad[item], activated);
        } else {
          x[item] = product<T>(activated, mul[item]);
        }
      }
      return true;
    }
  }
};

template <class... Functors>
bool is_compute_bound(FunctorList<Functors...>, const AnyActivation& any) {
  return ((kIsComputeBound<Functors> && any.holds<Functors>()) || ...);
}

// The whole vectors at the start of each row, and then the elements that are left.
template <class T, bool kBackward>
void launch_gated_part(Plan plan, const AnyActivation& any, bool adds, Stream stream) {
  bool aligned = plan.dims[0].size >= kLanes<T> && !is_compute_bound(AllFunctors(), any);
  for (int k = 0; k < plan.operands; ++k) aligned &= plan.dims[0].stride[k] == 1 && plan.lines_aligned(k, 0);
  if (aligned) {
    Plan vectors = plan;
    vectors.dims[0].size /= kLanes<T>;
    for (int k = 0; k < plan.operands; ++k) {
      for (int d = 1; d < plan.rank; ++d) vectors.dims[d].stride[k] /= kLanes<T>;
      plan.data[k] += vectors.dims[0].size * kVectorBytes;
    }
    start(Gated<T, kBackward, Vector>(vectors, any, adds), stream);
    plan.dims[0].size %= kLanes<T>;
  }
  if (plan.dims[0].size > 0) start(Gated<T, kBackward, T>(plan, any, adds), stream);
}

template <class T>
void launch_gated(const Plan& whole, const AnyActivation& any, bool adds, Stream stream) {
  for_each_part(whole, [&](const Plan& plan) {
    if (plan.operands == Gated<T, true, T>::kOperands) return launch_gated_part<T, true>(plan, any, adds, stream);
    launch_gated_part<T, false>(plan, any, adds, stream);
  });
}

template void launch_gated<__half>(const Plan&, const AnyActivation&, bool, Stream);
template void launch_gated<__nv_bfloat16>(const Plan&, const AnyActivation&, bool, Stream);
template void launch_gated<float>(const Plan&, const AnyActivation&, bool, Stream);

}  // namespace custom_ops
