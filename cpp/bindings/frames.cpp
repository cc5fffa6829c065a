#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <climits>
#include <cstdint>
#include <string>
#include <string_view>

#include "rainbowx/preprocess.h"
#include "rainbowx/vector_path.h"
#include "unpicklable.h"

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
// frames is here because Python is slow once the emulator has evicted it from the caches.
class ScreenReader {
 public:
  // `screen` is working memory of the screen's shape, which one thread's readers may share.
  ScreenReader(const py::object& ale, const py::buffer& screen, int height, int width)
      : screen_(screen.request(/*writable=*/true)),
        screen_view_(screen),
        series_(size_of(screen_), {height, width}),
        act_(ale.attr("act")),
        game_over_(ale.attr("game_over")),
        get_screen_(ale.attr("getScreen")),
        get_grey_screen_(ale.attr("getScreenGrayscale")) {
    restart();
  }

  void capture() {
    call(get_screen_, screen_view_);
    if (push()) return;
    const py::array greys = get_grey_screen_();
    series_.learn(bytes_of(greys, series_.screen_size().pixels(), "the grey screen"));
  }

  void restart() {
    capture();
    series_.repeat();
  }

  py::array frame(const py::object& given) {
    const auto [height, width] = series_.frame_size();
    py::array out = given.is_none() ? py::array_t<std::uint8_t>({height, width})
                                    : py::reinterpret_borrow<py::array>(given);
    if (!py::isinstance<py::array>(out) || out.ndim() != 2 || out.shape(0) != height ||
        out.shape(1) != width) {
      throw py::value_error("out must be a NumPy array of the shape (" + std::to_string(height) +
                            ", " + std::to_string(width) + ")");
    }
    series_.write_frame(writable_bytes_of(out, out.size(), "out"));
    return out;
  }

  py::tuple play(const py::bytes& given, const py::object& out) {
    const std::string_view presses(given);
    std::int64_t reward = 0;
    std::size_t played = 0;
    bool over = false, set_aside = false, exact = true;
    while (played < presses.size() && !over) {
      const py::int_ press(static_cast<std::uint8_t>(presses[played++]));
      reward += call(act_, press).cast<std::int32_t>();
      over = game_over_().ptr() == Py_True;
      // A screen before the last two is needed only if the episode ends on the next frame.
      if (over && set_aside) exact = push();
      set_aside = !over && played + 2 <= presses.size();
      if (set_aside) {
        call(get_screen_, screen_view_);
      } else {
        capture();
      }
    }
    if (!out.is_none()) frame(out);
    return py::make_tuple(reward, played, over, exact);
  }

 private:
  static ImageSize size_of(const py::buffer_info& screen) {
    if (screen.ndim != 2 || screen.format != "B" || screen.strides[1] != 1 ||
        screen.strides[0] != screen.shape[1] || screen.size > INT_MAX) {
      throw py::value_error("screen must be a contiguous uint8 array with two axes");
    }
    return {static_cast<int>(screen.shape[0]), static_cast<int>(screen.shape[1])};
  }

  // Calling through pybind11 would build a tuple of arguments.
  static py::object call(const py::object& function, const py::handle argument) {
    PyObject* result = PyObject_CallOneArg(function.ptr(), argument.ptr());
    if (result == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  bool push() { return series_.push(static_cast<const std::uint8_t*>(screen_.ptr)); }

  py::buffer_info screen_;
  py::memoryview screen_view_;  // ALE takes this faster than an array.
  ScreenSeries series_;
  py::object act_, game_over_, get_screen_, get_grey_screen_;
};

}  // namespace

void bind_frames(py::module_& module) {
  using namespace py::literals;
  module.def("vector_path", &vector_path);
  module.def("rgb_to_grey", &to_grey, "pixels"_a, "channels"_a, "out"_a);

  unpicklable_class<Palette>(module, "Palette")
      .def(py::init())
      .def("learn", &learn, "indices"_a, "greys"_a);

  unpicklable_class<Resizer>(module, "Resizer")
      .def(py::init([](int height, int width, int new_height, int new_width) {
             return Resizer({height, width}, {new_height, new_width});
           }),
           "height"_a, "width"_a, "new_height"_a, "new_width"_a)
      .def("resize", &resize, "images"_a, "out"_a)
      .def("pool", &pool, "palette"_a, "first"_a, "second"_a, "out"_a);

  unpicklable_class<ScreenReader>(module, "ScreenReader")
      .def(py::init<const py::object&, const py::buffer&, int, int>(), "ale"_a, "screen"_a,
           "height"_a, "width"_a)
      .def("capture", &ScreenReader::capture, "Take the screen as it is now.")
      .def("restart", &ScreenReader::restart, "Take the screen and forget the earlier ones.")
      .def("frame", &ScreenReader::frame, "out"_a = py::none(),
           "The brighter of the last two screens taken, as uint8 [height, width].")
      .def("_play", &ScreenReader::play, "presses"_a, "out"_a = py::none(),
           "Play one ALE action a frame until the episode ends, and take the last two screens. "
           "Returns the reward, the frames played, whether it has ended, and whether the colours "
           "of both screens are known.");
}

}  // namespace rainbowx
