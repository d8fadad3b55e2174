// Reads the Python arguments of an operation.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/autograd/python_variable.h>

#include <bit>

#include "activation_ops.h"

namespace custom_ops {

// Every operation's first argument. Mirrors Caller in _native.py.
enum class Caller {
  kUser,        // return None, having done nothing, if the call needs the dispatcher: autograd, tracing, subclasses
  kDispatcher,  // all that has been seen to
  kChecker,     // only check the arguments, or return None if they are not plain
};

// Notes whether the call can be served here.
struct Reader {
  Caller caller;
  bool servable = caller != Caller::kUser || !is_intercepted();
  bool can_record = false;  // whether the function gives its result a gradient itself
  bool needs_gradient = false;
  uint64_t dtypes = 0;  // a bit for each that a tensor has

  Action action() const { return caller == Caller::kChecker ? Action::kCheckOnly : Action::kLaunch; }

  // Declines a user's call whose dtypes autocast may change: mixed ones, or 16 bits where aten's operator has a rule.
  void mind_autocast(const char* aten_name = nullptr, const char* overload = "") {
    static const c10::DispatchKey key = autocast_key();
    if (caller != Caller::kUser || dtypes == bit_of(at::kFloat) || c10::impl::tls_is_dispatch_key_excluded(key)) return;
    servable &= std::has_single_bit(dtypes);
    if (!aten_name) return;
    const auto op = c10::Dispatcher::singleton().findOp({std::string("aten::") + aten_name, overload});
    servable &= !op || !op->hasKernelForDispatchKey(key);
  }

  static uint64_t bit_of(ScalarType dtype) { return uint64_t{1} << static_cast<int>(dtype); }

  const Tensor& read(PyObject* object, std::type_identity<Tensor>) {
    static const Tensor none;
    servable &= caller == Caller::kDispatcher ? THPVariable_Check(object) : THPVariable_CheckExact(object);
    if (!servable) return none;
    const Tensor& tensor = THPVariable_Unpack(object);
    TORCH_CHECK_NOT_IMPLEMENTED(!tensor._fw_grad(0).defined(), "custom_ops has no forward-mode derivatives");
    if (caller != Caller::kDispatcher) servable &= is_plain(tensor) || is_host_number(tensor);
    needs_gradient |= tensor.requires_grad() && at::GradMode::is_enabled();
    if (caller != Caller::kChecker && !can_record) servable &= !needs_gradient;
    dtypes |= bit_of(tensor.scalar_type());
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

  const Tensor* read(PyObject* object, std::type_identity<const Tensor*>) {
    return object == Py_None ? nullptr : &read(object, std::type_identity<Tensor>());
  }

  double read(PyObject* object, std::type_identity<double>) {
    return read(object, std::type_identity<Scalar>()).toDouble();
  }

  std::optional<double> read(PyObject* object, std::type_identity<std::optional<double>>) {
    return object == Py_None ? std::nullopt : std::optional(read(object, std::type_identity<double>()));
  }

  bool read(PyObject* object, std::type_identity<bool>) {
    servable &= PyBool_Check(object);
    return object == Py_True;
  }

  int64_t read(PyObject* object, std::type_identity<int64_t>) {
    servable &= PyLong_CheckExact(object);
    return servable ? read(object, std::type_identity<Scalar>()).toLong() : 0;
  }

  at::DimVector read(PyObject* object, std::type_identity<at::DimVector>) {
    if (!PyTuple_Check(object) && !PyList_Check(object)) return {read(object, std::type_identity<int64_t>())};
    at::DimVector sizes;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
      sizes.push_back(read(PySequence_Fast_GET_ITEM(object, i), std::type_identity<int64_t>()));
    }
    return sizes;
  }

  double read(PyObject* object, const Parameter& parameter) {
    if (parameter.words.empty()) return read(object, std::type_identity<double>());
    servable &= PyUnicode_Check(object);
    if (!servable) return 0;
    Py_ssize_t size = 0;
    const char* word = PyUnicode_AsUTF8AndSize(object, &size);
    if (!word) throw python_error();
    return parameter.position_of({word, static_cast<size_t>(size)});
  }
};

}  // namespace custom_ops
