// The Python module. It uses CPython's own calling convention, because a small kernel costs less than pybind11's.
#include <ATen/ops/empty.h>

#include <deque>

#include "override.h"
#include "row_calls.h"

namespace custom_ops {
namespace {

PyObject* wrap(Tensor tensor) { return THPVariable_Wrap(std::move(tensor)); }

PyObject* wrap(const Results& results) {
  if (results.empty()) Py_RETURN_NONE;
  if (results.size() == 1) return wrap(results[0]);
  pybind11::tuple tuple(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    tuple[i] = pybind11::reinterpret_steal<pybind11::object>(wrap(results[i]));
  }
  return tuple.release().ptr();
}

// Binds `function(Action, arguments...)`, which returns a new tensor, or nothing if it writes to its first argument.
// A function of row_calls.h takes the reader instead, and records its own gradient.
template <auto kFunction>
struct Binding;

template <class Result, class First, class... Parameters, Result (*kFunction)(First, const Parameters&...)>
struct Binding<kFunction> {
  static PyObject* call(PyObject*, PyObject* const* args, Py_ssize_t count) {
    HANDLE_TH_ERRORS
    TORCH_CHECK_TYPE(count == 1 + sizeof...(Parameters), "expected a caller and ", sizeof...(Parameters), " arguments");
    constexpr bool kTakesReader = std::is_same_v<First, Reader&>;
    Reader reader{static_cast<Caller>(PyLong_AsLong(*args))};
    reader.can_record = kTakesReader && reader.caller == Caller::kUser;
    PyObject* const* next = args;
    // Braces evaluate from left to right. Tensors stay references: the caller holds them.
    const std::tuple<decltype(reader.read(*next, std::type_identity<Parameters>()))...> values{
        reader.read(*++next, std::type_identity<Parameters>())...};
    if constexpr (!std::is_void_v<Result>) reader.mind_autocast();
    if (!reader.servable) Py_RETURN_NONE;
    const auto run = [&] {
      const pybind11::gil_scoped_release released;  // a launch blocks while the stream's queue is full
      if constexpr (kTakesReader) {
        return std::apply([&](const auto&... each) { return kFunction(reader, each...); }, values);
      } else {
        return std::apply([&](const auto&... each) { return kFunction(reader.action(), each...); }, values);
      }
    };
    if constexpr (std::is_void_v<Result>) {
      run();
      return Py_NewRef(args[1]);
    } else {
      return wrap(run());
    }
    END_HANDLE_TH_ERRORS
  }
};

template <class Write>
void write_to(Action action, const Tensor& out, const Write& write) {
  TORCH_CHECK(action == Action::kCheckOnly || !out.is_inference() || c10::InferenceMode::is_enabled(),
              "an inference tensor cannot be written outside inference mode");
  write();
  if (action == Action::kLaunch) out.unsafeGetTensorImpl()->bump_version();
}

// The two forms of an operation of basic_ops.h.
template <auto kOp>
struct Forms;

template <class... Parameters, void (*kOp)(Action, const Tensor&, const Parameters&...)>
struct Forms<kOp> {
  static void into(Action action, const Tensor& out, const Parameters&... parameters) {
    write_to(action, out, [&] { kOp(action, out, parameters...); });
  }

  static Tensor allocating(Action action, const Parameters&... parameters) {
    return like(action, std::get<0>(std::tie(parameters...)), parameters...);
  }

  static Tensor like(Action action, const Tensor& model, const Parameters&... parameters) {
    Tensor out = allocate_like(model);
    kOp(action, out, parameters...);
    return out;
  }
};

enum class Form { kAllocating, kInto, kBackward, kGatedBackward };

// Takes a caller; `out` or `grad` if the form has one; src; the parameters; `add` or None; and, in all forms but the
// plain backward pass, `mul` or None.
template <Form kForm>
PyObject* call_activation(PyObject* bound, PyObject* const* args, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  const int row = PyLong_AsLong(bound);
  const Activation& activation = activations[row];
  const Py_ssize_t expected =
      2 + (kForm != Form::kAllocating) + (kForm != Form::kBackward) + activation.parameters.size();
  TORCH_CHECK_TYPE(count == 1 + expected, "expected a caller and ", expected, " arguments");
  Reader reader{static_cast<Caller>(PyLong_AsLong(*args))};
  reader.can_record = kForm == Form::kAllocating && reader.caller == Caller::kUser;
  PyObject* const* next = args;
  const Tensor& first = reader.read(*++next, std::type_identity<Tensor>());
  const Tensor& src = kForm == Form::kAllocating ? first : reader.read(*++next, std::type_identity<Tensor>());
  Values values{};
  for (size_t i = 0; i < activation.parameters.size(); ++i) values[i] = reader.read(*++next, activation.parameters[i]);
  const Tensor* add = reader.read(*++next, std::type_identity<const Tensor*>());
  const Tensor* mul = kForm == Form::kBackward ? nullptr : reader.read(*++next, std::type_identity<const Tensor*>());
  if (kForm == Form::kAllocating) reader.mind_autocast(activation.name);
  if (!reader.servable || (kForm == Form::kGatedBackward && !mul)) Py_RETURN_NONE;

  const AnyActivation functor = activation.functor(values);
  const auto forward = [&](const Tensor& out) {
    if (mul) return gate(reader.action(), functor, out, src, add, *mul);
    activate(reader.action(), functor, out, src, nullptr, add);
  };
  Results results;
  {
    const pybind11::gil_scoped_release released;
    if constexpr (kForm == Form::kInto) {
      write_to(reader.action(), first, [&] { forward(first); });
    } else if constexpr (kForm == Form::kAllocating) {
      forward(results.emplace_back(allocate_like(src)));
    } else if constexpr (kForm == Form::kBackward) {
      results = {activated(functor, src, &first, add)};
    } else {
      for (const Tensor& each : gated_backward(functor, first, src, add, *mul)) results.push_back(each);
    }
  }
  if (kForm == Form::kInto) return Py_NewRef(args[1]);
  if (reader.needs_gradient) {
    const bool keeps_result = functor.keeps_result() && !mul;
    record(activation_gradients, activation.name, row, values, {&src, add, mul}, {&results[0]},
           {keeps_result ? &results[0] : &src, keeps_result ? nullptr : add, mul});
  }
  return wrap(results);
  END_HANDLE_TH_ERRORS
}

Tensor new_arange(Action action, const Scalar& start, const Scalar& end, const Scalar& step,
                  const std::optional<ScalarType>& wanted) {
  const bool integers = start.isIntegral(true) && end.isIntegral(true) && step.isIntegral(true);
  const ScalarType dtype = wanted.value_or(integers ? at::kLong : c10::get_default_dtype_as_scalartype());
  Tensor out = at::empty({arange_length(start, end, step, dtype)}, at::device(kDeviceType).dtype(dtype));
  arange(action, out, start, end, step);
  return out;
}

PyObject* set_override(PyObject*, PyObject* on) {
  HANDLE_TH_ERRORS
  aten::set_serving(on == Py_True);
  Py_RETURN_NONE;
  END_HANDLE_TH_ERRORS
}

PyObject* override_counts(PyObject*, PyObject*) {
  HANDLE_TH_ERRORS
  pybind11::list rows;
  for (const aten::Slot* slot : aten::slots()) {
    const int64_t launches = slot->launches, fallbacks = slot->fallbacks;
    if (launches || fallbacks) rows.append(pybind11::make_tuple(slot->counted_as, launches, fallbacks));
  }
  return rows.release().ptr();
  END_HANDLE_TH_ERRORS
}

PyObject* set_too_old(PyObject*, PyObject* indices) {
  HANDLE_TH_ERRORS
  too_old.reset();
  for (const pybind11::handle index : pybind11::handle(indices)) too_old.set(index.cast<int>() + 1);
  Py_RETURN_NONE;
  END_HANDLE_TH_ERRORS
}

PyMethodDef method(const char* name, PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t)) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)), METH_FASTCALL};
}

template <auto kFunction>
PyMethodDef method(const char* name) {
  return method(name, Binding<kFunction>::call);
}

PyMethodDef methods[] = {
    method<Forms<vector_add>::allocating>("vector_add"),
    method<Forms<vector_add>::into>("vector_add_"),
    method<Forms<fill>::like>("fill"),
    method<Forms<fill>::into>("fill_"),
    method<Forms<fill_from>::like>("fill_from"),
    method<Forms<fill_from>::into>("fill_from_"),
    method<new_arange>("arange"),
    method<Forms<arange>::into>("arange_"),
    method<call_norm<false>>("rms_norm"),
    method<call_norm_backward<false>>("rms_norm_backward"),
    method<call_norm<true>>("layer_norm"),
    method<call_norm_backward<true>>("layer_norm_backward"),
    method<call_softmax>("softmax"),
    method<call_softmax_backward>("softmax_backward"),
    method<call_rope>("rope"),
    {"set_override", set_override, METH_O},
    {"override_counts", override_counts, METH_NOARGS},
    {"set_too_old", set_too_old, METH_O},
    {},
};

int add_activations(PyObject* module) {
  static auto& names = *new std::deque<std::string>;  // Python keeps pointers into both
  static auto& definitions = *new std::deque<PyMethodDef>;
  for (size_t row = 0; row < std::size(activations); ++row) {
    for (const auto& [suffix, function] : {std::pair{"", &call_activation<Form::kAllocating>},
                                           std::pair{"_", &call_activation<Form::kInto>},
                                           std::pair{"_backward", &call_activation<Form::kBackward>},
                                           std::pair{"_gated_backward", &call_activation<Form::kGatedBackward>}}) {
      const char* name = names.emplace_back(activations[row].name + std::string(suffix)).c_str();
      PyObject* bound = PyCFunction_New(&definitions.emplace_back(method(name, function)), pybind11::int_(row).ptr());
      if (PyModule_AddObject(module, name, bound) < 0) return -1;
    }
  }
  return 0;
}

PyModuleDef_Slot steps[] = {{Py_mod_exec, reinterpret_cast<void*>(add_activations)}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernels", nullptr, 0, methods, steps};

}  // namespace
}  // namespace custom_ops

PyMODINIT_FUNC PyInit__kernels() { return PyModuleDef_Init(&custom_ops::definition); }
