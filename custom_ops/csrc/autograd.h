// The activations' node in autograd's graph. One written in Python would take longer than a large kernel does.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include "activation_ops.h"

namespace custom_ops {

namespace autograd = torch::autograd;
namespace compiled = torch::dynamo::autograd;

// Saves the same tensors as _library.py does, since a checkpoint may run one way first and the other way again.
class ActivationBackward : public autograd::Node {
 public:
  ActivationBackward(const Activation& activation, const Values& values, const AnyActivation& functor)
      : activation_(activation), values_(values), functor_(functor) {}

  void save(const Tensor& src, const Tensor* add, const Tensor& result) {
    const bool keeps_result = functor_.keeps_result();
    x_ = autograd::SavedVariable(keeps_result ? result : src, keeps_result);
    if (add && !keeps_result) add_ = autograd::SavedVariable(*add, false);
  }

  std::string name() const override { return operator_of(activation_); }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    x_.reset_data();
    add_.reset_data();
  }

  // These two serve compiled autograd.
  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(std::string(activation_.name));
    for (const double value : values_) args.collect(value);
    args.collect(x_, functor_.keeps_result());
    args.collect(add_, false);
  }

  autograd::variable_list apply_with_saved(const autograd::variable_list& grads,
                                           compiled::SwapSavedVariables& saved) override {
    using Metadata = std::vector<std::optional<autograd::InputMetadata>>;
    const auto gradients = [&activation = activation_, values = values_, count = num_outputs()](
                               const autograd::variable_list& grads, const std::vector<c10::IValue>& tensors) {
      const auto tensor = [&](int i) { return tensors[i].isNone() ? Tensor() : tensors[i].toTensor(); };
      const Tensor gradient =
          grads[0].defined() ? dispatched(activation, values, grads[0], tensor(0), tensor(1)) : Tensor();
      return autograd::variable_list(count, gradient);
    };
    saved.before(x_);
    saved.before(add_);
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string bound = compiler->bind_function(saved.get_py_compiler(), activation_.name, gradients,
                                                      {at::TensorType::get(), at::TensorType::get()}, true);
    autograd::variable_list result = compiler->call_function(
        saved.get_py_compiler(), "apply_functional", bound, grads, {x_.unpack(getptr()), add_.unpack()},
        compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
    saved.after(x_);
    saved.after(add_);
    return result;
  }

 private:
  // src and add get the same gradient. The engine sums it to the shape of a bias.
  autograd::variable_list apply(autograd::variable_list&& grads) override {
    const std::lock_guard lock(mutex_);
    const Tensor x = x_.unpack(getptr()), add = add_.unpack();
    const Tensor& grad = grads[0];
    autograd::variable_list result(num_outputs());
    if (!grad.defined()) return result;
    const bool plain = is_plain(grad) && is_plain(x) && (!add.defined() || is_plain(add));
    const bool direct = plain && !at::GradMode::is_enabled() && !grad._fw_grad(0).defined() && !is_intercepted();
    const Tensor gradient = direct ? activated(functor_, x, &grad, add.defined() ? &add : nullptr)
                                   : dispatched(activation_, values_, grad, x, add);
    for (size_t i = 0; i < result.size(); ++i) {
      if (task_should_compute_output(i)) result[i] = gradient;
    }
    return result;
  }

  static Tensor dispatched(const Activation& activation, const Values& values, const Tensor& grad, const Tensor& x,
                           const Tensor& add) {
    torch::jit::Stack stack{grad, x};
    for (size_t i = 0; i < activation.parameters.size(); ++i) {
      const auto& words = activation.parameters[i].words;
      stack.push_back(words.empty() ? c10::IValue(values[i]) : c10::IValue(std::string(words[values[i]])));
    }
    stack.push_back(add.defined() ? c10::IValue(add) : c10::IValue());
    c10::Dispatcher::singleton().findSchemaOrThrow(operator_of(activation).c_str(), "").callBoxed(stack);
    return std::move(stack.back()).toTensor();
  }

  static std::string operator_of(const Activation& activation) {
    return c10::str("custom_ops::", activation.name, "_backward");
  }

  const Activation& activation_;
  const Values values_;
  const AnyActivation functor_;
  autograd::SavedVariable x_, add_;
};

// torch 2.11 holds nodes by shared_ptr, and 2.13 by intrusive_ptr.
template <class Node, class... Arguments>
auto make_node(const Arguments&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(arguments...);
  } else {
    return std::shared_ptr<Node>(new Node(arguments...), [](Node* node) { deleteNode(node); });
  }
}

inline void record(const Activation& activation, const Values& values, const AnyActivation& functor,
                   const Tensor& result, const Tensor& src, const Tensor* add) {
  const auto node = make_node<ActivationBackward>(activation, values, functor);
  node->set_next_edges(add ? autograd::collect_next_edges(src, *add) : autograd::collect_next_edges(src));
  autograd::impl::set_gradient_edge(result, {node, node->add_input_metadata(result)});
  node->save(src, add, result);
}

}  // namespace custom_ops
