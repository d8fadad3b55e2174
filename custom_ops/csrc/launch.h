// The calls between the torch side, which a C++ compiler builds, and the kernels, which nvcc builds.
#pragma once

#include "any_activation.h"
#include "basic_functors.h"
#include "plan.h"

namespace custom_ops {

struct Stream {
  int device;  // must be the current one
  void* handle;
};

template <class Functor>
inline constexpr bool kIsIndexed = requires { Functor::kIndexed; };

// Defined in launch.cuh, and instantiated by the .cu files.
template <class T, class Functor>
void launch(const Plan& plan, const Functor& functor, Stream stream);

// The plan's inputs are x; then, for the backward pass, the result's gradient; then anything to add to x.
template <class T>
void launch_activation(const Plan& plan, const AnyActivation& activation, bool backward, Stream stream);

}  // namespace custom_ops
