// The kernels of the activations: forward and backward, each with and without something to add.
#pragma once

#include "launch.cuh"

namespace custom_ops {

template <class Functor>
inline constexpr bool kIsComputeBound = requires { Functor::kComputeBound; };

template <class Functor>
struct Forward : Functor {
  static constexpr int kInputs = 1;
};

template <class Functor>
struct Backward {
  static constexpr int kInputs = 2;
  Functor functor;
  template <class T>
  HOST_DEVICE auto operator()(T x, T grad) const { return functor.backward(grad, x); }
};

template <class T, class Unit, class Functor>
DEVICE Unit evaluate(std::false_type, const Functor& functor, Unit x, Unit) {
  return apply<T>(Forward<Functor>{functor}, Lanes<Unit, 1>{{x}}, 0);
}

template <class T, class Unit, class Functor>
DEVICE Unit evaluate(std::true_type, const Functor& functor, Unit x, Unit grad) {
  return apply<T>(Backward<Functor>{functor}, Lanes<Unit, 2>{{x, grad}}, 0);
}

template <class T, bool kBackward, class Functor, class Unit>
DEVICE bool evaluate_if_held(const AnyActivation& any, Unit& x, Unit grad) {
  if constexpr (!kIsComputeBound<Functor>) {  // its registers would be taken from every other
    if (any.holds<Functor>()) {
      x = evaluate<T>(std::bool_constant<kBackward>(), any.as<Functor>(), x, grad);
      return true;
    }
  }
  return false;
}

template <class T, bool kBackward, class Unit, class... Functors>
OUT_OF_LINE __device__ Unit evaluate_any(FunctorList<Functors...>, AnyActivation any, Unit x, Unit grad) {
  (void)(evaluate_if_held<T, kBackward, Functors>(any, x, grad) || ...);
  return x;
}

// What a kernel takes as its functor. A Unit is a Vector or a T.
template <class Functor, bool kBackward, bool kAdds>
struct Pass {
  static constexpr int kInputs = 1 + kBackward + kAdds;
  static constexpr bool kTakesUnits = true;
  static constexpr bool kLongArithmetic = kInputs == 1 && requires { Functor::kLongArithmetic; };
  Functor functor;

  template <class T, class Unit>
  DEVICE Unit of(const Lanes<Unit, kInputs>& in) const {
    Unit x = in.at[0];
    if constexpr (kAdds) x = sum<T>(x, in.at[kInputs - 1]);
    if constexpr (std::is_same_v<Functor, AnyActivation>) {
      return evaluate_any<T, kBackward>(AllFunctors(), functor, x, in.at[kBackward]);
    } else {
      return evaluate<T>(std::bool_constant<kBackward>(), functor, x, in.at[kBackward]);
    }
  }
};

// Starts a kernel that was compiled for this functor alone, if the path has one. All paths for all functors would take
// minutes to build, so the rare ones share kernels that pick the functor as they run.
template <class T, bool kBackward, bool kAdds, class Functor>
bool start_own(Path path, const Plan& plan, const Functor& functor, Stream stream) {
  using Own = Pass<Functor, kBackward, kAdds>;
  if constexpr (kIsComputeBound<Functor>) {
    start(Elements<T, Own>(plan, {functor}), stream);
  } else if (path == Path::kFlat) {
    start(Flat<T, Own>(plan, {functor}), stream);
  } else if (path == Path::kWholeRows) {
    start(WholeRows<T, Own>(plan, {functor}), stream);
  } else if constexpr (Own::kInputs == 1 && requires { Functor::kEveryLayout; }) {
    start_irregular<T>(path, plan, Own{functor}, stream);
  } else {
    return false;
  }
  return true;
}

template <class T, bool kBackward, bool kAdds, class... Functors>
void launch_pass(FunctorList<Functors...>, const Plan& whole, const AnyActivation& any, Stream stream) {
  for_each_part(whole, [&](const Plan& plan) {
    const Path path = choose_path(plan);
    const bool started =
        (... || (any.holds<Functors>() && start_own<T, kBackward, kAdds>(path, plan, any.as<Functors>(), stream)));
    if (!started) start_irregular<T>(path, plan, Pass<AnyActivation, kBackward, kAdds>{any}, stream);
  });
}

template <class T>
void launch_activation(const Plan& plan, const AnyActivation& any, bool backward, Stream stream) {
  const bool adds = plan.operands == 3 + backward;
  if (backward && adds) return launch_pass<T, true, true>(AllFunctors(), plan, any, stream);
  if (backward) return launch_pass<T, true, false>(AllFunctors(), plan, any, stream);
  if (adds) return launch_pass<T, false, true>(AllFunctors(), plan, any, stream);
  launch_pass<T, false, false>(AllFunctors(), plan, any, stream);
}

}  // namespace custom_ops

#define ACTIVATION_KERNELS(T)                                                                                  \
  template void custom_ops::launch_activation<T>(const custom_ops::Plan&, const custom_ops::AnyActivation&, bool, \
                                                 custom_ops::Stream)
