// The one call between the torch side, which a C++ compiler builds, and the kernels, which nvcc builds.
#pragma once

#include "functors.h"
#include "plan.h"

namespace custom_ops {

struct Stream {
  int device;  // must be the current one
  void* handle;
};

template <class Functor>
inline constexpr bool kIsIndexed = requires { Functor::kIndexed; };

// Defined in launch.cuh, and instantiated by each operation's .cu file.
template <class T, class Functor>
void launch(const Plan& plan, const Functor& functor, Stream stream);

}  // namespace custom_ops
