// Puts aten_forms.h in the place of torch's own CUDA kernels, and counts the calls.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <atomic>
#include <optional>

#include "aten_forms.h"

namespace custom_ops::aten {

struct Override {
  const char* name;
  const char* overload;
  Tensor (*ours)(Args);
  const char* counted_as;
  // A quicker way to what torch would do through other operators. Declining one is no fallback.
  bool shortcut = false;

  std::atomic<int64_t> launches = 0, fallbacks = 0;
  std::optional<c10::SafeKernelFunction> original;
};

// Forms that are missing here, such as torch.fill and relu.out, are composed of these by torch.
inline Override overrides[] = {
    {"aten::relu", "", relu<Form::kFunctional>, "relu"},
    {"aten::relu_", "", relu<Form::kInPlace>, "relu"},
    {"aten::leaky_relu", "", leaky_relu<Form::kFunctional>, "leaky_relu"},
    {"aten::leaky_relu_", "", leaky_relu<Form::kInPlace>, "leaky_relu"},
    {"aten::leaky_relu", "out", leaky_relu<Form::kOut>, "leaky_relu"},
    {"aten::celu", "", celu<Form::kFunctional>, "celu"},
    {"aten::celu_", "", celu<Form::kInPlace>, "celu"},
    {"aten::add", "Tensor", add<Form::kFunctional>, "add"},
    {"aten::add_", "Tensor", add<Form::kInPlace>, "add"},
    {"aten::add", "out", add<Form::kOut>, "add"},
    {"aten::fill_", "Scalar", fill<Form::kInPlace>, "fill"},
    {"aten::fill_", "Tensor", fill<Form::kInPlace>, "fill"},
    {"aten::fill", "Scalar_out", fill<Form::kOut>, "fill", true},
    {"aten::fill", "Tensor_out", fill<Form::kOut>, "fill", true},
    {"aten::copy_", "", copy_of_one_value, "fill", true},
    {"aten::arange", "start_out", arange, "arange"},
};

// Set while torch serves a call that we handed back, which then counts once, whatever it calls in its turn.
inline thread_local bool handed_back = false;

class OverrideKernel : public c10::OperatorKernel {
 public:
  explicit OverrideKernel(Override& entry) : entry_(entry) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const bool nested = handed_back;
    const size_t arity = op.schema().arguments().size();
    if (Tensor result = nested ? Tensor() : try_ours(torch::jit::last(*stack, arity)); result.defined()) {
      ++entry_.launches;
      torch::jit::drop(*stack, arity);
      stack->emplace_back(std::move(result));
      return;
    }
    if (!nested && !entry_.shortcut) {
      ++entry_.fallbacks;
      handed_back = true;
    }
    const auto restore = c10::make_scope_exit([&] { handed_back = nested; });
    entry_.original->callBoxed(op, keys, stack);
  }

 private:
  Tensor try_ours(Args args) const {
    try {
      return entry_.ours(args);
    } catch (const c10::Error&) {  // a failed launch is no c10::Error, and is not hidden
      return {};
    }
  }

  Override& entry_;
};

// The kernels are ours for as long as the library lives.
inline std::unique_ptr<torch::Library> install() {
  struct Silence : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard overriding_is_meant(&silence);

  auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", kDispatchKey, __FILE__, __LINE__);
  for (Override& entry : overrides) {
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(entry.name, entry.overload);
    entry.original.emplace(op.getComputedKernelForDispatchKey(kDispatchKey));
    library->impl(c10::toString(op.operator_name()).c_str(),
                  torch::CppFunction::makeFromBoxedFunctor(std::make_unique<OverrideKernel>(entry)));
  }
  return library;
}

}  // namespace custom_ops::aten
