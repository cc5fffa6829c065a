#include <pybind11/pybind11.h>

namespace rainbowx {
void bind_frames(pybind11::module_& module);
}

PYBIND11_MODULE(_core, module) {
  module.doc() = "The compiled core of rainbowx. Use it through the package's public modules.";
  rainbowx::bind_frames(module);
}
