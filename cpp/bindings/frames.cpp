#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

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

// A ScreenSeries fed by an ale_py.ALEInterface, through its Python methods. The loop over a step's
// frames is here because the interpreter is slow once the emulator has emptied its caches.
class ScreenReader {
 public:
  // `screen` is working memory of the screen's shape, which one thread's readers may share.
  ScreenReader(const py::object& ale, const py::array& screen, int height, int width,
               bool vectorise)
      : series_({side(screen, 0), side(screen, 1)}, {height, width}, vectorise),
        screen_(screen),
        act_(ale.attr("act")),
        game_over_(ale.attr("game_over")),
        get_screen_(ale.attr("getScreen")),
        get_grey_screen_(ale.attr("getScreenGrayscale")) {}

  void capture() {
    const std::size_t pixels = series_.screen_size().pixels();
    call(get_screen_, screen_);
    if (series_.push(bytes_of(screen_, pixels, "the screen"))) return;
    const py::array greys = get_grey_screen_();
    series_.learn(bytes_of(greys, pixels, "the grey screen"));
  }

  void repeat() { series_.repeat(); }

  void write_frame(py::array out) {
    series_.write_frame(writable_bytes_of(out, series_.frame_size().pixels(), "out"));
  }

  py::tuple play(const py::bytes& presses, bool pooled, const py::array& out) {
    std::int64_t reward = 0, played = 0;
    bool over = false;
    for (const char press : std::string_view(presses)) {
      reward += call(act_, py::int_(static_cast<std::uint8_t>(press))).cast<std::int32_t>();
      ++played;
      // The game may end at any frame, and must then show that screen and the one before.
      capture();
      if ((over = game_over_().cast<bool>())) break;
    }
    if (!pooled) repeat();
    write_frame(out);
    return py::make_tuple(reward, played, over);
  }

 private:
  static int side(const py::array& screen, int axis) {
    return static_cast<int>(std::min<py::ssize_t>(screen.shape(axis), Resizer::kMaxSide + 1));
  }

  // pybind11's own call would build a tuple.
  static py::object call(const py::object& function, const py::handle argument) {
    PyObject* result = PyObject_CallOneArg(function.ptr(), argument.ptr());
    if (result == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  ScreenSeries series_;
  py::array screen_;
  py::object act_, game_over_, get_screen_, get_grey_screen_;
};

}  // namespace

void bind_frames(py::module_& module) {
  using namespace py::literals;
  module.def("vector_path", &vector_path);
  module.def("rgb_to_grey", &to_grey, "pixels"_a, "channels"_a, "out"_a);

  py::class_<Palette>(module, "Palette")
      .def(py::init<bool>(), "vectorise"_a = true)
      .def("learn", &learn, "indices"_a, "greys"_a);

  py::class_<Resizer>(module, "Resizer")
      .def(py::init([](int height, int width, int new_height, int new_width, bool vectorise) {
             return Resizer({height, width}, {new_height, new_width}, vectorise);
           }),
           "height"_a, "width"_a, "new_height"_a, "new_width"_a, "vectorise"_a = true)
      .def("resize", &resize, "images"_a, "out"_a)
      .def("pool", &pool, "palette"_a, "first"_a, "second"_a, "out"_a);

  py::class_<ScreenReader>(module, "ScreenReader")
      .def(py::init<const py::object&, const py::array&, int, int, bool>(), "ale"_a, "screen"_a,
           "height"_a, "width"_a, "vectorise"_a = true)
      .def("capture", &ScreenReader::capture)
      .def("repeat", &ScreenReader::repeat)
      .def("write_frame", &ScreenReader::write_frame, "out"_a)
      .def("play", &ScreenReader::play, "presses"_a, "pooled"_a, "out"_a);
}

}  // namespace rainbowx
