#include "rainbowx/replay.h"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl/filesystem.h>

#include <cerrno>

#include "spans.h"
#include "unpicklable.h"

namespace py = pybind11;

namespace rainbowx {
namespace {

py::array_t<double> priorities(const Replay& replay, const py::array& keys, std::int64_t member) {
  auto out = empty_like<double>(keys);
  const auto key_span = span_of<const std::int64_t>(keys, "keys");
  const auto out_span = span_of<double>(out, "out");
  {
    const py::gil_scoped_release release;
    replay.priorities(key_span, out_span, member);
  }
  return out;
}

void translate_file_errors(std::exception_ptr exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const std::filesystem::filesystem_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, error.path1().c_str());
  }
}

}  // namespace

void bind_replay(py::module_& module) {
  py::register_local_exception<SnapshotError>(module, "SnapshotError", PyExc_ValueError).doc() =
      "A file is damaged, of another version, or no saved replay at all.";
  py::register_local_exception_translator(translate_file_errors);

  module.attr("MAX_MEMBERS") = kMaxMembers;
  unpicklable_class<ReplaySettings>(module, "ReplaySettings")
      .def(py::init())
      .def_readwrite("capacity", &ReplaySettings::capacity)
      .def_readwrite("frame_bytes", &ReplaySettings::frame_bytes)
      .def_readwrite("envs", &ReplaySettings::envs)
      .def_readwrite("history", &ReplaySettings::history)
      .def_readwrite("n_step", &ReplaySettings::n_step)
      .def_readwrite("gamma", &ReplaySettings::gamma)
      .def_readwrite("alpha", &ReplaySettings::alpha)
      .def_readwrite("members", &ReplaySettings::members)
      .def_readwrite("member_probability", &ReplaySettings::member_probability)
      .def_readwrite("seed", &ReplaySettings::seed)
      .def_readwrite("label", &ReplaySettings::label);

  // Even the quickest call may have to wait its turn behind a save.
  const py::call_guard<py::gil_scoped_release> without_gil;
  unpicklable_class<Replay>(module, "Replay")
      .def(py::init<const ReplaySettings&>())
      .def("priorities", priorities)
      .def("size", &Replay::size, without_gil)
      .def("added", &Replay::added, without_gil)
      .def("sampleable", &Replay::sampleable, without_gil)
      .def("has_actions_below", &Replay::has_actions_below, without_gil)
      .def("nbytes", &Replay::nbytes, without_gil)
      .def("spare_bytes", &Replay::spare_bytes, without_gil)
      .def("settings", &Replay::settings, py::return_value_policy::copy)
      .def("save",
           py::overload_cast<const std::filesystem::path&, const std::string&>(&Replay::save,
                                                                               py::const_),
           without_gil)
      .def_static("load", &Replay::load, without_gil)
      .def("copy", [](const Replay& self) { return std::make_unique<Replay>(self); }, without_gil);
}

}  // namespace rainbowx
