// Puts aten's forms in the place of torch's own CUDA kernels, and counts the calls.
//
// torch reads its dispatch table without a lock, so ours are registered once and stay; a flag says whether they serve.
// They are plain functions with no state of their own, and have both an unboxed and a boxed form as torch's have. So a
// thread that reads an entry while it is being replaced finds a whole kernel, whichever half it sees.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_fused_rms_norm_backward_ops.h>
#include <ATen/ops/_fused_rms_norm_ops.h>
#include <ATen/ops/_softmax_backward_data_ops.h>
#include <ATen/ops/_softmax_ops.h>
#include <ATen/ops/add_ops.h>
#include <ATen/ops/arange_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/fill_ops.h>
#include <ATen/ops/native_layer_norm_backward_ops.h>
#include <ATen/ops/native_layer_norm_ops.h>
#include <ATen/ops/threshold_backward_ops.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <atomic>
#include <mutex>

#include "aten_forms.h"
#include "aten_rows.h"

namespace custom_ops::aten {

inline std::atomic<bool> serving = false;

// Set while torch serves a call that we handed back, which then counts once, whatever it calls in its turn.
inline thread_local bool handed_back = false;

// SafeKernelFunction offers only boxed calls, which would slow every call outside a block. An explicit instantiation
// may name private members.
const c10::KernelFunction& kernel_of(const c10::SafeKernelFunction&);
bool is_registered(const c10::SafeKernelFunction&);

template <auto kKernel, auto kToken>
struct Insides {
  friend const c10::KernelFunction& kernel_of(const c10::SafeKernelFunction& safe) { return safe.*kKernel; }
  friend bool is_registered(const c10::SafeKernelFunction& safe) { return (safe.*kToken)->isValid(); }
};
template struct Insides<&c10::SafeKernelFunction::kernel_, &c10::SafeKernelFunction::token_>;

// One overload of aten. Nothing that it allocates is freed at exit, when the dispatcher may be gone.
class Slot {
 public:
  const char* name;
  const char* overload;
  torch::CppFunction (*ours)();
  const char* counted_as = nullptr;
  // A quicker way to what torch would do through other operators. Declining one is no fallback.
  bool shortcut = false;
  std::atomic<int64_t> launches = 0, fallbacks = 0;

  Slot(const char* name, const char* overload, torch::CppFunction (*ours)())
      : name(name), overload(overload), ours(ours) {}

  // The kernel that ours replaced. If that was another library's, and has been removed since, the one below it.
  const c10::SafeKernelFunction& original() {
    if (!is_registered(*original_.load())) install();
    return *original_.load();
  }

  void install() {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    if (original_.load() && is_registered(*original_.load())) return;
    struct Silence : c10::WarningHandler {
      void process(const c10::Warning&) override {}
    } silence;
    const c10::WarningUtils::WarningHandlerGuard overriding_is_meant(&silence);

    delete library_;
    library_ = new torch::Library(torch::Library::IMPL, "aten", kDispatchKey, __FILE__, __LINE__);
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
    original_ = new c10::SafeKernelFunction(op.getComputedKernelForDispatchKey(kDispatchKey));
    library_->impl(c10::toString(op.operator_name()).c_str(), ours());
  }

 private:
  std::atomic<const c10::SafeKernelFunction*> original_ = nullptr;
  torch::Library* library_ = nullptr;
};

template <class Op, class Form, class Schema = typename Op::schema>
struct Override;

template <class Op, class Form, class Result, class... Arguments>
struct Override<Op, Form, Result(Arguments...)> {
  static constexpr size_t kLast = sizeof...(Arguments) - 1;
  static constexpr bool kWrites = std::is_reference_v<Result>;
  static constexpr bool kOutIsLast =
      kLast > 0 && std::is_same_v<std::tuple_element_t<kLast, std::tuple<Arguments...>>, Tensor&>;

  static torch::CppFunction function() { return torch::CppFunction(TORCH_FN(call)); }
  static inline Slot slot{Op::name, Op::overload_name, function};

  static Result call(c10::DispatchKeySet keys, Arguments... arguments) {
    if (!serving.load(std::memory_order_relaxed) || handed_back) return torchs(keys, arguments...);
    const auto all = std::tie(arguments...);
    if constexpr (kWrites) {
      Tensor& given = std::get<kOutIsLast ? kLast : 0>(all);
      if (Output out(&given); served(out, all, std::make_index_sequence<kLast + !kOutIsLast>())) return given;
    } else {
      Output out(nullptr);
      if (served(out, all, std::make_index_sequence<kLast + 1>())) return out.take_made<Result>();
    }
    if (!slot.shortcut) ++slot.fallbacks;
    handed_back = !slot.shortcut;
    const auto restore = c10::make_scope_exit([] { handed_back = false; });
    return torchs(keys, arguments...);
  }

  static Result torchs(c10::DispatchKeySet keys, Arguments... arguments) {
    const c10::SafeKernelFunction& original = slot.original();
    return kernel_of(original).template call<Result, Arguments...>(original.opHandle(), keys, arguments...);
  }

  template <class All, size_t... kEach>
  static bool served(Output& out, const All& all, std::index_sequence<kEach...>) {
    try {
      if (!Form::serve(out, std::get<kEach>(all)...)) return false;
    } catch (const c10::Error&) {  // a failed launch is no c10::Error, and is not hidden
      return false;
    }
    ++slot.launches;
    return true;
  }
};

template <class Op, class Form>
Slot* slot(const char* counted_as, bool shortcut = false) {
  Slot& slot = Override<Op, Form>::slot;
  slot.counted_as = counted_as;
  slot.shortcut = shortcut;
  return &slot;
}

// Forms that are missing here, such as torch.fill and relu.out, are composed of these by torch.
inline const std::vector<Slot*>& slots() {
  static const std::vector<Slot*> all = {
      ATEN_ROWS,
      slot<ops::threshold_backward, ThresholdBackward>("relu_backward"),
      slot<ops::add_Tensor, Sum>("add"),
      slot<ops::add__Tensor, Sum>("add"),
      slot<ops::add_out, Sum>("add"),
      slot<ops::fill__Scalar, Filling>("fill"),
      slot<ops::fill__Tensor, Filling>("fill"),
      slot<ops::fill_Scalar_out, Filling>("fill", true),
      slot<ops::fill_Tensor_out, Filling>("fill", true),
      slot<ops::copy_, CopyOfOneValue>("fill", true),
      slot<ops::arange_start_out, Range>("arange"),
      slot<ops::_fused_rms_norm, Normalizing<false>>("rms_norm"),
      slot<ops::_fused_rms_norm_backward, NormalizingBackward>("rms_norm_backward"),
      slot<ops::native_layer_norm, Normalizing<true>>("layer_norm"),
      slot<ops::native_layer_norm_backward, NormalizingBackward>("layer_norm_backward"),
      slot<ops::_softmax, Softmaxing>("softmax"),
      slot<ops::_softmax_backward_data, Softmaxing>("softmax_backward"),
  };
  return all;
}

inline void set_serving(bool on) {
  if (on) {
    for (Slot* slot : slots()) slot->install();
  }
  serving = on;
}

}  // namespace custom_ops::aten
