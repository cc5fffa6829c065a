#include "rainbowx/replay.h"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <cerrno>
#include <optional>

#include "spans.h"

namespace py = pybind11;

namespace rainbowx {
namespace {

using Array = const py::array&;
using OptionalArray = const std::optional<py::array>&;

void add(Replay& replay, Array obs, Array action, Array reward, Array next_obs, Array terminated,
         Array truncated, OptionalArray env_ids) {
  const auto rewards = copy_of<double>(reward, "reward");
  const auto ids =
      env_ids ? copy_of<std::int64_t>(*env_ids, "env_ids") : std::vector<std::int64_t>();
  const Steps steps{span_of<const std::byte>(obs, "obs"),
                    span_of<const std::int64_t>(action, "action"),
                    rewards,
                    span_of<const std::byte>(next_obs, "next_obs"),
                    span_of<const std::uint8_t>(terminated, "terminated"),
                    span_of<const std::uint8_t>(truncated, "truncated"),
                    ids};
  const py::gil_scoped_release release;
  replay.add(steps);
}

void sample(Replay& replay, double beta, std::int64_t member, std::int64_t threads, Array obs,
            Array action, Array reward, Array discount, Array next_obs, Array weight, Array key,
            OptionalArray rewards, OptionalArray horizon, OptionalArray successor) {
  BatchView out{
      span_of<std::byte>(obs, "out.obs"),           span_of<std::int64_t>(action, "out.action"),
      span_of<float>(reward, "out.reward"),         span_of<float>(discount, "out.discount"),
      span_of<std::byte>(next_obs, "out.next_obs"), span_of<float>(weight, "out.weight"),
      span_of<std::int64_t>(key, "out.key")};
  if (rewards) out.rewards = span_of<float>(*rewards, "out.rewards");
  if (horizon) out.horizon = span_of<std::int64_t>(*horizon, "out.horizon");
  if (successor) out.successor = span_of<std::byte>(*successor, "out.successor");
  const py::gil_scoped_release release;
  replay.sample(out, beta, member, threads);
}

void update_priorities(Replay& replay, Array keys, Array errors, std::int64_t member) {
  const auto key_span = span_of<const std::int64_t>(keys, "keys");
  const auto error_span = span_of<const double>(errors, "errors");
  const py::gil_scoped_release release;
  replay.update_priorities(key_span, error_span, member);
}

py::array_t<double> priorities(const Replay& replay, Array keys, std::int64_t member) {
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

  py::class_<ReplaySettings>(module, "ReplaySettings")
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
  py::class_<Replay>(module, "Replay")
      .def(py::init<const ReplaySettings&>())
      .def("add", add)
      .def("sample", sample)
      .def("update_priorities", update_priorities)
      .def("priorities", priorities)
      .def("size", &Replay::size, without_gil)
      .def("added", &Replay::added, without_gil)
      .def("sampleable", &Replay::sampleable, without_gil)
      .def("nbytes", &Replay::nbytes, without_gil)
      .def("settings", &Replay::settings, py::return_value_policy::copy)
      .def("save", &Replay::save, without_gil)
      .def_static("load", &Replay::load, without_gil)
      .def("copy", [](const Replay& self) { return std::make_unique<Replay>(self); }, without_gil);
}

}  // namespace rainbowx
