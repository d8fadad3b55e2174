// The Python module. It uses CPython's own calling convention, because a small kernel costs less than pybind11's.
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/autograd/python_variable.h>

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

  static bool is_intercepted() {
    return !c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_);
  }

  Action action() const { return caller == Caller::kChecker ? Action::kCheckOnly : Action::kLaunch; }

  const Tensor& read(PyObject* object, std::type_identity<Tensor>) {
    static const Tensor none;
    servable &= caller == Caller::kDispatcher ? THPVariable_Check(object) : THPVariable_CheckExact(object);
    if (!servable) return none;
    const Tensor& tensor = THPVariable_Unpack(object);
    TORCH_CHECK_NOT_IMPLEMENTED(!tensor._fw_grad(0).defined(), "custom_ops has no forward-mode derivatives");
    if (caller != Caller::kDispatcher) servable &= is_plain(tensor) || is_host_number(tensor);
    if (caller != Caller::kChecker) servable &= !(tensor.requires_grad() && at::GradMode::is_enabled());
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

// The two forms of an operation of ops.h.
template <auto kOp>
struct Forms;

template <class... Parameters, void (*kOp)(Action, const Tensor&, const Parameters&...)>
struct Forms<kOp> {
  static void into(Action action, const Tensor& out, const Parameters&... parameters) {
    TORCH_CHECK(action == Action::kCheckOnly || !out.is_inference() || c10::InferenceMode::is_enabled(),
                "an inference tensor cannot be written outside inference mode");
    kOp(action, out, parameters...);
    if (action == Action::kLaunch) out.unsafeGetTensorImpl()->bump_version();
  }

  static Tensor allocating(Action action, const Parameters&... parameters) {
    return like(action, std::get<0>(std::tie(parameters...)), parameters...);
  }

  static Tensor like(Action action, const Tensor& model, const Parameters&... parameters) {
    check_device(model, model);
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    Tensor out = at::empty_like(model);
    kOp(action, out, parameters...);
    return out;
  }
};

Tensor new_arange(Action action, const Scalar& start, const Scalar& end, const Scalar& step,
                  const std::optional<ScalarType>& wanted) {
  const bool integers = start.isIntegral(true) && end.isIntegral(true) && step.isIntegral(true);
  const ScalarType dtype = wanted.value_or(integers ? at::kLong : c10::get_default_dtype_as_scalartype());
  Tensor out = at::empty({arange_length(start, end, step, dtype)}, at::device(kDeviceType).dtype(dtype));
  arange(action, out, start, end, step);
  return out;
}

// Not a smart pointer: at exit the dispatcher may be gone before it.
torch::Library* installed = nullptr;

PyObject* set_override(PyObject*, PyObject* on) {
  HANDLE_TH_ERRORS
  delete std::exchange(installed, nullptr);
  if (on == Py_True) installed = aten::install().release();
  Py_RETURN_NONE;
  END_HANDLE_TH_ERRORS
}

PyObject* override_counts(PyObject*, PyObject*) {
  HANDLE_TH_ERRORS
  pybind11::list rows;
  for (const aten::Override& entry : aten::overrides) {
    rows.append(pybind11::make_tuple(entry.counted_as, entry.launches.load(), entry.fallbacks.load()));
  }
  return rows.release().ptr();
  END_HANDLE_TH_ERRORS
}

template <auto kFunction>
PyMethodDef method(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(Binding<kFunction>::call)), METH_FASTCALL};
}

PyMethodDef methods[] = {
    method<Forms<relu>::allocating>("relu"),
    method<Forms<relu>::into>("relu_"),
    method<Forms<leaky_relu>::allocating>("leaky_relu"),
    method<Forms<leaky_relu>::into>("leaky_relu_"),
    method<Forms<celu>::allocating>("celu"),
    method<Forms<celu>::into>("celu_"),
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
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernels", nullptr, 0, methods};

}  // namespace
}  // namespace custom_ops

PyMODINIT_FUNC PyInit__kernels() { return PyModuleDef_Init(&custom_ops::definition); }
