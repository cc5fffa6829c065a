#include "rainbowx/sum_tree.h"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "spans.h"
#include "unpicklable.h"

namespace py = pybind11;

namespace rainbowx {

// These calls take microseconds, so they keep the GIL, which is also what makes them take turns.
void bind_sum_tree(py::module_& module) {
  unpicklable_class<SumTree>(module, "SumTree")
      .def(py::init<std::int64_t>())
      .def("set",
           [](SumTree& tree, const py::array& indices, const py::array& values) {
             tree.set(copy_of<std::int64_t>(indices, "indices"), copy_of<double>(values, "values"));
           })
      .def("get",
           [](const SumTree& tree, const py::array& indices) {
             auto values = empty_like<double>(indices);
             tree.get(copy_of<std::int64_t>(indices, "indices"), span_of<double>(values, "values"));
             return values;
           })
      .def("find",
           [](const SumTree& tree, const py::array& masses) {
             auto indices = empty_like<std::int64_t>(masses);
             tree.find(copy_of<double>(masses, "masses"),
                       span_of<std::int64_t>(indices, "indices"));
             return indices;
           })
      .def_property_readonly("total", &SumTree::total)
      .def_property_readonly("capacity", &SumTree::capacity);
}

}  // namespace rainbowx
