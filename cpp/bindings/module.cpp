#include <pybind11/pybind11.h>

PYBIND11_MODULE(_core, module) {
  module.doc() = "The compiled core of rainbowx. Use it through the package's public modules.";
}
