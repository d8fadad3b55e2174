// The activations and their backward passes, each into a given tensor. The Python API and the override call these.
#pragma once

#include <string_view>
#include <vector>

#include "tensors.h"

namespace custom_ops {

inline constexpr int kMaxParameters = 4;
using Values = std::array<double, kMaxParameters>;

struct Parameter {
  const char* name;
  double preset;
  std::vector<std::string_view> words;  // what it may be, unless it is a number

  double position_of(std::string_view word) const {
    const auto found = std::find(words.begin(), words.end(), word);
    TORCH_CHECK_VALUE(found != words.end(), name, " must be ", c10::Join(" or ", words), ", not '", word, "'");
    return found - words.begin();
  }
};

// A row of _table.py.
struct Activation {
  const char* name;
  std::vector<Parameter> parameters;
  AnyActivation (*make)(const Values&);

  AnyActivation functor(const Values& values) const {
    try {
      return make(values);
    } catch (const std::invalid_argument& error) {
      C10_THROW_ERROR(ValueError, error.what());
    }
  }
};

template <size_t kParameters, class... Functors>
AnyActivation make_functor(const Values& values) {
  static_assert(kParameters <= kMaxParameters);
  return [&]<size_t... kEach>(std::index_sequence<kEach...>) {
    return first_covering(FunctorList<Functors...>(), values[kEach]...);
  }(std::make_index_sequence<kParameters>());
}

inline const Activation activations[] = {ACTIVATION_ROWS};

// out = functor(x + add), or with `grad` the gradient of x + add. Either of the two may be null.
inline void activate(Action action, const AnyActivation& functor, const Tensor& out, const Tensor& x,
                     const Tensor* grad = nullptr, const Tensor* add = nullptr) {
  c10::SmallVector<const Tensor*, kMaxOperands> inputs{&x};
  for (const Tensor* each : {grad, add}) {
    if (each) inputs.push_back(each);
  }
  for (const Tensor* input : inputs) check_floats(out, *input);
  if (add) check_operand("add", *add, x);
  with_checked_plan(action, out, inputs, false, [&](const Plan& plan, Stream stream) {
    if (out.scalar_type() == at::kFloat) return launch_activation<float>(plan, functor, grad, stream);
    if (out.scalar_type() == at::kHalf) return launch_activation<__half>(plan, functor, grad, stream);
    launch_activation<__nv_bfloat16>(plan, functor, grad, stream);
  });
}

inline Tensor activated(const AnyActivation& functor, const Tensor& x, const Tensor* grad, const Tensor* add) {
  Tensor out = allocate_like(x);
  activate(Action::kLaunch, functor, out, x, grad, add);
  return out;
}

// out = functor(x + add) * mul. With `grad`, out gets the gradient of x + add, and `of_mul` that of mul.
inline void gate(Action action, const AnyActivation& functor, const Tensor& out, const Tensor& x, const Tensor* add,
                 const Tensor& mul, const Tensor* grad = nullptr, const Tensor* of_mul = nullptr) {
  check_floats(out, x, grad ? *grad : x);
  if (add) check_operand("add", *add, x);
  check_operand("mul", mul, x);
  const Tensor* inputs[] = {&x, &mul, add ? add : &x, grad, of_mul};
  with_checked_plan(action, out, {inputs, grad ? 5u : 3u}, false, [&](const Plan& plan, Stream stream) {
    if (out.scalar_type() == at::kFloat) return launch_gated<float>(plan, functor, add, stream);
    if (out.scalar_type() == at::kHalf) return launch_gated<__half>(plan, functor, add, stream);
    launch_gated<__nv_bfloat16>(plan, functor, add, stream);
  });
}

inline std::array<Tensor, 2> gated_backward(const AnyActivation& functor, const Tensor& grad, const Tensor& x,
                                            const Tensor* add, const Tensor& mul) {
  const Tensor of_x = allocate_like(x), of_mul = allocate_like(x);
  gate(Action::kLaunch, functor, of_x, x, add, mul, &grad, &of_mul);
  return {of_x, of_mul};
}

}  // namespace custom_ops
