#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <cstdint>
#include <string>

#include "rainbowx/preprocess.h"

namespace py = pybind11;

namespace rainbowx {
namespace {

// These calls take microseconds, so arrays are checked in place and never converted.
const std::uint8_t* bytes_of(const py::array& array, py::ssize_t count, const char* name) {
  const py::dtype dtype = array.dtype();
  if (dtype.num() != py::dtype::num_of<std::uint8_t>() || !(array.flags() & py::array::c_style) ||
      array.size() != count) {
    throw py::value_error(std::string(name) + " must be a contiguous uint8 array of " +
                          std::to_string(count) + " values");
  }
  return static_cast<const std::uint8_t*>(array.data());
}

std::uint8_t* writable_bytes_of(py::array& array, py::ssize_t count, const char* name) {
  bytes_of(array, count, name);
  return static_cast<std::uint8_t*>(array.mutable_data());
}

void learn(Palette& palette, const py::array& indices, const py::array& greys) {
  const py::ssize_t count = indices.size();
  palette.learn(bytes_of(indices, count, "indices"), bytes_of(greys, count, "greys"), count);
}

bool covers(const Palette& palette, const py::array& indices) {
  return palette.covers(bytes_of(indices, indices.size(), "indices"), indices.size());
}

void resize(const Resizer& resizer, const py::array& images, py::array out) {
  const std::size_t source = resizer.source().pixels(), target = resizer.target().pixels();
  const std::size_t count = images.size() / source;
  const std::uint8_t* from = bytes_of(images, count * source, "images");
  std::uint8_t* to = writable_bytes_of(out, count * target, "out");
  py::gil_scoped_release release;
  for (std::size_t i = 0; i < count; ++i) resizer.resize(from + i * source, to + i * target);
}

// Keeps the GIL, which also stops another thread from teaching the palette meanwhile.
void pool(const Resizer& resizer, const Palette& palette, const py::array& first,
          const py::array& second, py::array out) {
  const std::size_t source = resizer.source().pixels(), target = resizer.target().pixels();
  const std::size_t count = first.size() / source;
  const std::uint8_t* a = bytes_of(first, count * source, "first");
  const std::uint8_t* b = bytes_of(second, count * source, "second");
  std::uint8_t* to = writable_bytes_of(out, count * target, "out");
  for (std::size_t i = 0; i < count; ++i) {
    resizer.pool(palette, a + i * source, b + i * source, to + i * target);
  }
}

void to_grey(const py::array& pixels, int channels, py::array out) {
  if (channels != 3 && channels != 4) throw py::value_error("channels must be 3 or 4");
  const py::ssize_t count = out.size();
  std::uint8_t* to = writable_bytes_of(out, count, "out");
  const std::uint8_t* from = bytes_of(pixels, count * channels, "pixels");
  py::gil_scoped_release release;
  rgb_to_grey(from, count, channels, to);
}

}  // namespace

void bind_frames(py::module_& module) {
  using namespace py::literals;
  module.def("vector_path", &vector_path);
  module.def("rgb_to_grey", &to_grey, "pixels"_a, "channels"_a, "out"_a);

  py::class_<Palette>(module, "Palette")
      .def(py::init<bool>(), "vectorise"_a = true)
      .def("learn", &learn, "indices"_a, "greys"_a)
      .def("covers", &covers, "indices"_a);

  py::class_<Resizer>(module, "Resizer")
      .def(py::init([](int height, int width, int new_height, int new_width, bool vectorise) {
             return Resizer({height, width}, {new_height, new_width}, vectorise);
           }),
           "height"_a, "width"_a, "new_height"_a, "new_width"_a, "vectorise"_a = true)
      .def("resize", &resize, "images"_a, "out"_a)
      .def("pool", &pool, "palette"_a, "first"_a, "second"_a, "out"_a);
}

}  // namespace rainbowx
