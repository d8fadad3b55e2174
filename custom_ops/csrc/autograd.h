// Our node in autograd's graph. One written in Python would take longer than a large kernel does.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include "activation_ops.h"

namespace custom_ops {

namespace autograd = torch::autograd;
namespace compiled = torch::dynamo::autograd;

inline constexpr int kMaxSaved = 3;

// One run of a backward pass.
struct Backprop {
  const char* name;  // of the forward operation
  int row;           // of the table, for an activation
  Values values;
  std::array<Tensor, kMaxSaved> saved;
  std::bitset<4> needed;  // by input
  bool direct = false;    // whether the kernels may be called without the dispatcher
};

// From the results' gradients, of which some may be undefined but not all, to those of the inputs.
using Derivative = autograd::variable_list (*)(const Backprop&, const autograd::variable_list&);

// Saves the same tensors as the operators' derivatives in Python do, since a checkpoint may run one way first and the
// other way again.
class KernelBackward : public autograd::Node {
 public:
  KernelBackward(Derivative derivative, const char* name, int row, const Values& values)
      : derivative_(derivative), call_{name, row, values} {}

  void save(int index, const Tensor& tensor, bool is_result) {
    saved_[index] = autograd::SavedVariable(tensor, is_result);
    is_result_[index] = is_result;
  }

  std::string name() const override { return c10::str("custom_ops::", call_.name, "_backward"); }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (auto& each : saved_) each.reset_data();
  }

  // These two serve compiled autograd.
  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(std::string(call_.name));
    for (const double value : call_.values) args.collect(value);
    for (size_t i = 0; i < num_outputs(); ++i) args.collect(should_compute_output(i));
    for (int i = 0; i < kMaxSaved; ++i) args.collect(saved_[i], is_result_[i]);
  }

  autograd::variable_list apply_with_saved(const autograd::variable_list& grads,
                                           compiled::SwapSavedVariables& swap) override {
    using Metadata = std::vector<std::optional<autograd::InputMetadata>>;
    Backprop bare = call_;
    for (size_t i = 0; i < num_outputs(); ++i) bare.needed[i] = should_compute_output(i);
    const auto gradients = [bare, derivative = derivative_, count = num_outputs()](
                               const autograd::variable_list& grads, const std::vector<c10::IValue>& tensors) {
      Backprop call = bare;
      for (int i = 0; i < kMaxSaved; ++i) call.saved[i] = tensors[i].isNone() ? Tensor() : tensors[i].toTensor();
      return run(derivative, call, grads, count);
    };
    std::vector<c10::IValue> tensors;
    for (auto& each : saved_) {
      swap.before(each);
      tensors.emplace_back(each.unpack(getptr()));
    }
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string bound = compiler->bind_function(swap.get_py_compiler(), call_.name, gradients,
                                                      std::vector<at::TypePtr>(kMaxSaved, at::TensorType::get()), true);
    autograd::variable_list result = compiler->call_function(
        swap.get_py_compiler(), "apply_functional", bound, grads, tensors,
        compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
    for (auto& each : saved_) swap.after(each);
    return result;
  }

 private:
  autograd::variable_list apply(autograd::variable_list&& grads) override {
    const std::lock_guard lock(mutex_);
    Backprop call = call_;
    call.direct = !at::GradMode::is_enabled() && !is_intercepted();
    for (int i = 0; i < kMaxSaved; ++i) {
      call.saved[i] = saved_[i].unpack(getptr());
      call.direct &= !call.saved[i].defined() || is_plain(call.saved[i]);
    }
    for (const Tensor& grad : grads) call.direct &= !grad.defined() || (is_plain(grad) && !grad._fw_grad(0).defined());
    for (size_t i = 0; i < num_outputs(); ++i) call.needed[i] = task_should_compute_output(i);
    return run(derivative_, call, grads, num_outputs());
  }

  // The engine sums each gradient to the shape of an input that was broadcast.
  static autograd::variable_list run(Derivative derivative, const Backprop& call, const autograd::variable_list& grads,
                                     size_t count) {
    const bool any = std::any_of(grads.begin(), grads.end(), [](const Tensor& grad) { return grad.defined(); });
    autograd::variable_list result = any ? derivative(call, grads) : autograd::variable_list();
    result.resize(count);
    for (size_t i = 0; i < count; ++i) {
      if (!call.needed[i]) result[i] = Tensor();
    }
    return result;
  }

  const Derivative derivative_;
  const Backprop call_;
  autograd::SavedVariable saved_[kMaxSaved];
  bool is_result_[kMaxSaved] = {};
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

using Tensors = std::initializer_list<const Tensor*>;  // any may be null

inline void record(Derivative derivative, const char* name, int row, const Values& values, Tensors inputs,
                   Tensors results, Tensors saved) {
  const auto node = make_node<KernelBackward>(derivative, name, row, values);
  autograd::edge_list edges;
  for (const Tensor* input : inputs) edges.push_back(input ? autograd::impl::gradient_edge(*input) : autograd::Edge());
  node->set_next_edges(std::move(edges));
  for (const Tensor* result : results) {
    if (result) autograd::impl::set_gradient_edge(*result, {node, node->add_input_metadata(*result)});
  }
  int index = 0;
  for (const Tensor* tensor : saved) {
    if (tensor) node->save(index, *tensor, std::find(results.begin(), results.end(), tensor) != results.end());
    ++index;
  }
}

}  // namespace custom_ops
