#include <pybind11/pybind11.h>

#include "rainbowx/vector_path.h"

namespace rainbowx {
void bind_containers(pybind11::module_& module);
void bind_frames(pybind11::module_& module);
void bind_replay(pybind11::module_& module);
void bind_replay_arrays(pybind11::module_& module);
void bind_sum_tree(pybind11::module_& module);
}  // namespace rainbowx

PYBIND11_MODULE(_core, module) {
  module.doc() = "The compiled core of rainbowx. Use it through the package's public modules.";
  rainbowx::use_avx2();  // A wrong RAINBOWX_VECTOR_PATH fails the import, before any work starts.
  rainbowx::bind_containers(module);
  rainbowx::bind_frames(module);
  rainbowx::bind_replay(module);
  rainbowx::bind_replay_arrays(module);
  rainbowx::bind_sum_tree(module);
}
