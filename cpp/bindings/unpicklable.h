#pragma once

#include <pybind11/pybind11.h>

#include <string>

namespace rainbowx {

// Binds a class that refuses to be pickled. Left to itself, pickle's protocols 0 and 1 would call
// pybind11's base class, which aborts the interpreter.
template <typename T>
pybind11::class_<T> unpicklable_class(pybind11::module_& module, const char* name) {
  return pybind11::class_<T>(module, name).def("__reduce__", [name](pybind11::handle) {
    throw pybind11::type_error(std::string("A ") + name + " cannot be pickled.");
  });
}

}  // namespace rainbowx
