// The calls between the torch side, which a C++ compiler builds, and the kernels, which nvcc builds.
#pragma once

#include <functional>

#include "any_activation.h"
#include "basic_functors.h"
#include "row_functors.h"
#include "row_plan.h"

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

// The plan's inputs are x, mul, and what to add to x, or x again if nothing is. The backward pass has two more: the
// result's gradient, and the tensor into which it writes mul's.
template <class T>
void launch_gated(const Plan& plan, const AnyActivation& activation, bool adds, Stream stream);

template <class T, class Functor>
void launch_rows(const RowPlan& plan, const Functor& functor, Stream stream);

struct ColumnSums {
  void *of_weight, *of_bias;               // either may be null
  std::function<float*(int64_t)> scratch;  // gives room for so many floats, once
};

template <class T, class Functor>
void launch_rows_and_columns(const RowPlan& plan, const Functor& functor, const ColumnSums& wanted, Stream stream);

// `key` may be null. The transposed map is the backward pass.
template <class T>
void launch_rope(const RowPlan& query, const RowPlan* key, bool transposed, Stream stream);

}  // namespace custom_ops
