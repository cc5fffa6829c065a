// The replay's per-step calls. Their arrays are checked here and not in Python: each call evicts
// the interpreter from the caches, so checks in Python would cost as much as the work itself.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <functional>

#include "pooled_array.h"
#include "rainbowx/replay.h"
#include "spans.h"
#include "unpicklable.h"

namespace py = pybind11;

namespace rainbowx {
namespace {

using Shape = std::vector<py::ssize_t>;
using ShapeView = std::span<const py::ssize_t>;

// A larger batch is a mistake, and filling it would exhaust the memory.
constexpr double kMaxBatchBytes = 0x1p36;
// For smaller arrays, NumPy and malloc reuse freed memory themselves, and more cheaply.
constexpr std::size_t kMinPooledBytes = 1 << 17;

ShapeView shape_of(const py::array& array) {
  return {array.shape(), static_cast<std::size_t>(array.ndim())};
}

std::string to_text(ShapeView shape) {
  return py::str(py::tuple(py::cast(Shape(shape.begin(), shape.end()))));
}

// Only for a value that is known to be an array.
py::array as_array(py::handle value) { return py::reinterpret_borrow<py::array>(value); }

bool has_dtype(const py::array& array, const py::dtype& dtype) {
  return array.dtype().is(dtype) || array.dtype().equal(dtype);
}

// Whether the core can read `value` as it is.
bool is_ready(py::handle value, const py::dtype& dtype) {
  if (!py::isinstance<py::array>(value)) return false;
  const py::array array = as_array(value);
  return (array.flags() & py::array::c_style) &&
         reinterpret_cast<std::uintptr_t>(array.data()) % dtype.alignment() == 0 &&
         has_dtype(array, dtype);
}

// An axis of length 1 may be missing.
bool has_axes(ShapeView shape, std::initializer_list<py::ssize_t> lengths) {
  for (py::ssize_t length : lengths) {
    if (!shape.empty() && shape.front() == length) {
      shape = shape.subspan(1);
    } else if (length != 1) {
      return false;
    }
  }
  return shape.empty();
}

[[noreturn]] void wrong_shape(const char* name, const py::array& array,
                              const std::string& expected) {
  throw py::value_error(std::string(name) + " has shape " + to_text(shape_of(array)) +
                        "; expected " + expected);
}

py::array column(const char* name, py::handle value, py::ssize_t count) {
  py::array array = as_array(value);
  if (!has_axes(shape_of(array), {count, 1})) wrong_shape(name, array, to_text({&count, 1}));
  return array;
}

class ReplayArrays {
 public:
  // `batch_names` lists the arguments of Python's Batch, in whatever order it takes them.
  ReplayArrays(Replay& replay, const Shape& frame_shape, const py::dtype& dtype,
               const py::tuple& batch_names)
      : replay_(replay),
        settings_(replay.settings()),
        frame_shape_(frame_shape),
        dtype_(dtype),
        batch_names_(batch_names) {
    for_each_batch_field([&](const auto& field) { fields_.push_back(describe(field)); });
  }

  // Returns false, having done nothing, if an argument must be converted first.
  bool add(py::handle obs, py::handle action, py::handle reward, py::handle next_obs,
           py::handle terminated, py::handle truncated, py::handle env_ids) {
    if (!(is_ready(obs, dtype_) && is_ready(action, int64_) && is_floats(reward) &&
          is_ready(next_obs, dtype_) && is_ready(terminated, bool_) && is_ready(truncated, bool_) &&
          (env_ids.is_none() || is_ready(env_ids, int64_)))) {
      return false;
    }
    std::vector<std::int64_t> ids;
    if (!env_ids.is_none()) ids = copy_of<std::int64_t>(as_array(env_ids), "env_ids");
    const py::ssize_t count = env_ids.is_none() ? settings_.envs : std::ssize(ids);
    if (!is_stacks(as_array(obs), count, settings_.history)) {
      wrong_shape("obs", as_array(obs), to_text(frames_shape({count, settings_.history})));
    }
    if (const py::array array = as_array(next_obs);
        !is_stacks(array, count, settings_.history) && !is_stacks(array, count, 1)) {
      wrong_shape("next_obs", array,
                  to_text(frames_shape({count, settings_.history})) + " or " +
                      to_text(frames_shape({count})));
    }
    const auto rewards = to_doubles(column("reward", reward, count));
    const Steps steps{
        span_of<const std::byte>(as_array(obs), "obs"),
        span_of<const std::int64_t>(column("action", action, count), "action"),
        rewards,
        span_of<const std::byte>(as_array(next_obs), "next_obs"),
        span_of<const std::uint8_t>(column("terminated", terminated, count), "terminated"),
        span_of<const std::uint8_t>(column("truncated", truncated, count), "truncated"),
        ids};
    const py::gil_scoped_release release;
    replay_.add(steps);
    return true;
  }

  // Returns false, having done nothing, if an argument must be converted first.
  bool update_priorities(py::handle keys, py::handle errors, std::int64_t member) {
    if (!(is_ready(keys, int64_) && is_floats(errors))) return false;
    const py::array key_array = as_array(keys), error_array = as_array(errors);
    if (!std::ranges::equal(shape_of(key_array), shape_of(error_array))) {
      column("errors", errors, key_array.size());
    }
    const auto key_span = span_of<const std::int64_t>(key_array, "keys");
    const auto values = to_doubles(error_array);
    const py::gil_scoped_release release;
    replay_.update_priorities(key_span, values, member);
    return true;
  }

  // The shape and the dtype of each field, by name.
  py::dict layout(py::ssize_t size, bool details) const {
    py::dict layout;
    for (const Field& field : fields_) {
      if (field.optional && !details) continue;
      layout[field.name] = py::make_tuple(py::tuple(py::cast(field.shape(size))), field.dtype);
    }
    return layout;
  }

  // Fills the arrays of the Batch `out`, or new arrays if it is None. Returns the arguments
  // of a Batch of them, which Python passes faster by position than by name.
  py::tuple sample(py::ssize_t size, double beta, std::int64_t member, std::int64_t threads,
                   bool details, py::handle out) {
    const std::size_t stack_bytes = settings_.history * settings_.frame_bytes;
    if (size < 1 || 1.0 * size * (stack_bytes + 64) > kMaxBatchBytes) {
      throw py::value_error("batch_size is " + std::to_string(size) +
                            "; expected 1 or more, and at most 64 GiB of observations");
    }
    const py::tuple arrays(batch_names_.size());
    for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i] = py::none();
    BatchView view;
    for (const Field& field : fields_) {
      py::object array = out.is_none() ? py::none() : py::getattr(out, field.name);
      if (field.optional && !details && array.is_none()) continue;
      if (out.is_none()) {
        array = pooled_array(field.dtype, field.shape(size), kMinPooledBytes);
      } else {
        check_array(field, array, size);
      }
      field.attach(as_array(array), view);
      arrays[field.position] = array;
    }
    {
      const py::gil_scoped_release release;
      replay_.sample(view, beta, member, threads);
    }
    return arrays;
  }

 private:
  // A row of kBatchFields, with this replay's sizes and in NumPy's terms.
  struct Field {
    py::str name;
    std::size_t position;  // Among the arguments of Batch.
    Shape sample_shape;
    py::dtype dtype;
    bool optional;
    // Points this field of the view at the array's memory.
    std::function<void(const py::array&, BatchView&)> attach;

    Shape shape(py::ssize_t batch_size) const {
      Shape shape(1 + sample_shape.size(), batch_size);
      std::ranges::copy(sample_shape, shape.begin() + 1);
      return shape;
    }
  };

  template <typename Element>
  Field describe(const BatchField<Element>& field) const {
    Shape sample_shape;
    if (field.shape == SampleShape::kStack) sample_shape = frames_shape({settings_.history});
    if (field.shape == SampleShape::kNSteps) sample_shape = {settings_.n_step};
    py::dtype dtype = dtype_;
    if constexpr (!std::is_same_v<Element, std::byte>) dtype = py::dtype::of<Element>();
    const auto attach = [values = field.values, label = std::string("out.") + field.name](
                            const py::array& array, BatchView& view) {
      view.*values = span_of<Element>(array, label.c_str());
    };
    // Python finds an attribute fastest by an interned name.
    const py::str name = py::module_::import("sys").attr("intern")(field.name);
    const auto position = batch_names_.attr("index")(name).cast<std::size_t>();
    return {name, position, sample_shape, dtype, field.optional, attach};
  }

  static void check_array(const Field& field, py::handle value, py::ssize_t batch_size) {
    const Shape shape = field.shape(batch_size);
    std::string found;
    if (!py::isinstance<py::array>(value)) {
      found = py::str(py::type::handle_of(value).attr("__name__"));
    } else if (const py::array array = as_array(value);
               has_dtype(array, field.dtype) && std::ranges::equal(shape_of(array), shape)) {
      return;
    } else {
      found = std::string(py::str(array.dtype())) + " " + to_text(shape_of(array));
    }
    throw py::value_error("out." + std::string(field.name) + " is " + found +
                          "; expected a NumPy array of " + std::string(py::str(field.dtype)) + " " +
                          to_text(shape));
  }

  Shape frames_shape(Shape shape) const {
    shape.insert(shape.end(), frame_shape_.begin(), frame_shape_.end());
    return shape;
  }

  bool is_stacks(const py::array& array, py::ssize_t count, py::ssize_t depth) const {
    const ShapeView shape = shape_of(array);
    return shape.size() >= frame_shape_.size() &&
           std::ranges::equal(shape.last(frame_shape_.size()), frame_shape_) &&
           has_axes(shape.first(shape.size() - frame_shape_.size()), {count, depth});
  }

  bool is_floats(py::handle value) const {
    if (!py::isinstance<py::array>(value)) return false;
    return is_ready(value, as_array(value).itemsize() == sizeof(float) ? float32_ : float64_);
  }

  static std::vector<double> to_doubles(const py::array& array) {
    if (array.itemsize() == sizeof(double)) return copy_of<double>(array, "floats");
    const auto values = span_of<const float>(array, "floats");
    return {values.begin(), values.end()};
  }

  Replay& replay_;
  const ReplaySettings& settings_;
  const Shape frame_shape_;
  const py::dtype dtype_, bool_ = py::dtype::of<bool>(), int64_ = py::dtype::of<std::int64_t>(),
                          float32_ = py::dtype::of<float>(), float64_ = py::dtype::of<double>();
  const py::tuple batch_names_;
  std::vector<Field> fields_;
};

}  // namespace

void bind_replay_arrays(py::module_& module) {
  unpicklable_class<ReplayArrays>(module, "ReplayArrays")
      .def(py::init<Replay&, const Shape&, const py::dtype&, const py::tuple&>(),
           py::keep_alive<1, 2>())
      .def("add", &ReplayArrays::add)
      .def("update_priorities", &ReplayArrays::update_priorities)
      .def("layout", &ReplayArrays::layout)
      .def("sample", &ReplayArrays::sample);
}

}  // namespace rainbowx
