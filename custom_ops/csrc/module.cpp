// The Python module. It uses CPython's own calling convention, because a small kernel costs less than pybind11's.
#include <ATen/ops/empty.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/autograd/python_variable.h>

#include <deque>

#include "autograd.h"
#include "override.h"

namespace custom_ops {
namespace {

// Every operation's first argument. Mirrors Caller in _native.py.
enum class Caller {
  kUser,        // return None, having done nothing, if the call needs the dispatcher: autograd, tracing, subclasses
  kDispatcher,  // all that has been seen to
  kChecker,     // only check the arguments, or return None if they are not plain
};

// Reads Python arguments, and notes whether the call can be served here.
struct Reader {
  Caller caller;
  bool servable = caller != Caller::kUser || !is_intercepted();
  bool can_record = false;  // whether the function gives its result a gradient itself
  bool needs_gradient = false;

  Action action() const { return caller == Caller::kChecker ? Action::kCheckOnly : Action::kLaunch; }

  const Tensor& read(PyObject* object, std::type_identity<Tensor>) {
    static const Tensor none;
    servable &= caller == Caller::kDispatcher ? THPVariable_Check(object) : THPVariable_CheckExact(object);
    if (!servable) return none;
    const Tensor& tensor = THPVariable_Unpack(object);
    TORCH_CHECK_NOT_IMPLEMENTED(!tensor._fw_grad(0).defined(), "custom_ops has no forward-mode derivatives");
    if (caller != Caller::kDispatcher) servable &= is_plain(tensor) || is_host_number(tensor);
    needs_gradient |= tensor.requires_grad() && at::GradMode::is_enabled();
    if (caller != Caller::kChecker && !can_record) servable &= !needs_gradient;
    return tensor;
  }

  static bool is_host_number(const Tensor& tensor) {
    return tensor.is_cpu() && tensor.dim() == 0 && tensor.has_storage() && !tensor.is_neg();
  }

  Scalar read(PyObject* object, std::type_identity<Scalar>) {
    if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
    if (PyBool_Check(object)) return object == Py_True;
    if (PyLong_Check(object)) {
      int overflow = 0;
      const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
      if (overflow == 0) return value;
      const uint64_t large = PyLong_AsUnsignedLongLong(object);
      if (PyErr_Occurred()) throw python_error();
      return large;
    }
    servable = false;
    return 0;
  }

  std::optional<ScalarType> read(PyObject* object, std::type_identity<std::optional<ScalarType>>) {
    if (THPDtype_Check(object)) return reinterpret_cast<THPDtype*>(object)->scalar_type;
    servable &= object == Py_None;
    return std::nullopt;
  }

  const Tensor* read_optional(PyObject* object) {
    return object == Py_None ? nullptr : &read(object, std::type_identity<Tensor>());
  }

  double read(PyObject* object, const Parameter& parameter) {
    if (parameter.words.empty()) return read(object, std::type_identity<Scalar>()).toDouble();
    servable &= PyUnicode_Check(object);
    if (!servable) return 0;
    Py_ssize_t size = 0;
    const char* word = PyUnicode_AsUTF8AndSize(object, &size);
    if (!word) throw python_error();
    return parameter.position_of({word, static_cast<size_t>(size)});
  }
};

// Binds `function(Action, arguments...)`, which returns a new tensor, or nothing if it writes to its first argument.
template <auto kFunction>
struct Binding;

template <class Result, class... Parameters, Result (*kFunction)(Action, const Parameters&...)>
struct Binding<kFunction> {
  static PyObject* call(PyObject*, PyObject* const* args, Py_ssize_t count) {
    HANDLE_TH_ERRORS
    TORCH_CHECK_TYPE(count == 1 + sizeof...(Parameters), "expected a caller and ", sizeof...(Parameters), " arguments");
    Reader reader{static_cast<Caller>(PyLong_AsLong(*args))};
    PyObject* const* next = args;
    // Braces evaluate from left to right. Tensors stay references: the caller holds them.
    const std::tuple<decltype(reader.read(*next, std::type_identity<Parameters>()))...> values{
        reader.read(*++next, std::type_identity<Parameters>())...};
    if (!reader.servable) Py_RETURN_NONE;
    const auto run = [&] {
      const pybind11::gil_scoped_release released;  // a launch blocks while the stream's queue is full
      return std::apply([&](const auto&... each) { return kFunction(reader.action(), each...); }, values);
    };
    if constexpr (std::is_void_v<Result>) {
      run();
      return Py_NewRef(args[1]);
    } else {
      return THPVariable_Wrap(run());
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

enum class Form { kAllocating, kInto, kBackward };

// Takes a caller; `out` or `grad` if the form has one; src; the parameters; and `add` or None.
template <Form kForm>
PyObject* call_activation(PyObject* row, PyObject* const* args, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  const Activation& activation = activations[PyLong_AsLong(row)];
  const Py_ssize_t expected = (kForm == Form::kAllocating ? 2 : 3) + activation.parameters.size();
  TORCH_CHECK_TYPE(count == 1 + expected, "expected a caller and ", expected, " arguments");
  Reader reader{static_cast<Caller>(PyLong_AsLong(*args))};
  reader.can_record = kForm == Form::kAllocating && reader.caller == Caller::kUser;
  PyObject* const* next = args;
  const Tensor& first = reader.read(*++next, std::type_identity<Tensor>());
  const Tensor& src = kForm == Form::kAllocating ? first : reader.read(*++next, std::type_identity<Tensor>());
  Values values{};
  for (size_t i = 0; i < activation.parameters.size(); ++i) values[i] = reader.read(*++next, activation.parameters[i]);
  const Tensor* add = reader.read_optional(*++next);
  if (!reader.servable) Py_RETURN_NONE;

  const AnyActivation functor = activation.functor(values);
  Tensor result;
  {
    const pybind11::gil_scoped_release released;
    if constexpr (kForm == Form::kInto) {
      write_to(reader.action(), first, [&] { activate(reader.action(), functor, first, src, nullptr, add); });
    } else {
      result = activated(functor, src, kForm == Form::kBackward ? &first : nullptr, add);
    }
  }
  if (kForm == Form::kInto) return Py_NewRef(args[1]);
  if (reader.needs_gradient) record(activation, values, functor, result, src, add);
  return THPVariable_Wrap(std::move(result));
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
                                           std::pair{"_backward", &call_activation<Form::kBackward>}}) {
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
