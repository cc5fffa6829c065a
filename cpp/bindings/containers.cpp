#include <pybind11/pybind11.h>

namespace py = pybind11;

namespace rainbowx {
namespace {

// Whether a list's items, or a dict's values, are the very objects in the tuple `expected`.
bool holds(PyObject* container, PyObject* expected) {
  const bool is_dict = PyDict_Check(container);
  if (!(is_dict || PyList_Check(container)) || !PyTuple_Check(expected)) {
    throw py::type_error("Each container must be a dict or a list, and its contents a tuple.");
  }
  const Py_ssize_t size = is_dict ? PyDict_GET_SIZE(container) : PyList_GET_SIZE(container);
  if (size != PyTuple_GET_SIZE(expected)) return false;
  for (Py_ssize_t index = 0, position = 0; index < size; ++index) {
    PyObject* item = is_dict ? nullptr : PyList_GET_ITEM(container, index);
    if (is_dict) PyDict_Next(container, &position, nullptr, &item);
    if (item != PyTuple_GET_ITEM(expected, index)) return false;
  }
  return true;
}

}  // namespace

// A watch compares a thousand objects before each replay. Python would fetch each from memory to
// count a reference to it, and this reads only their addresses.
void bind_containers(py::module_& module) {
  module.def("hold_same_objects", [](const py::list& containers, const py::list& contents) {
    const Py_ssize_t count = PyList_GET_SIZE(containers.ptr());
    if (count != PyList_GET_SIZE(contents.ptr())) return false;
    for (Py_ssize_t index = 0; index < count; ++index) {
      PyObject* container = PyList_GET_ITEM(containers.ptr(), index);
      if (!holds(container, PyList_GET_ITEM(contents.ptr(), index))) return false;
    }
    return true;
  });
}

}  // namespace rainbowx
