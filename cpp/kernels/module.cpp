#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <limits>
#include <numeric>
#include <optional>
#include <string>

#include "adam.h"
#include "convolution.h"
#include "linear.h"

namespace rainbowx::kernels {
namespace {

namespace py = pybind11;
using Arrays = std::vector<py::array>;
using Shape = std::vector<Index>;

constexpr Index kAny = -1;
constexpr int kMaxThreads = 1024;

void require(bool condition, const char* name, const char* what) {
  if (!condition) throw py::value_error(std::string(name) + " must " + what);
}

// An array's memory, without any conversion. `T` is const unless the array is written to.
template <typename T = const float>
T* data_of(const py::array& array, const char* name, std::initializer_list<Index> shape) {
  using Exact = py::array_t<std::remove_const_t<T>, py::array::c_style>;
  require(py::isinstance<Exact>(array), name, "be C-contiguous and of the right dtype");
  require(std::is_const_v<T> || array.writeable(), name, "be writeable");
  require(reinterpret_cast<std::uintptr_t>(array.data()) % alignof(T) == 0, name, "be aligned");
  const auto fits = [](Index wanted, Index size) {
    return size && (wanted == kAny || wanted == size);
  };
  require(std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim(), fits),
          name, "have a matching shape, with no empty axis");
  return static_cast<T*>(const_cast<void*>(array.data()));
}

int checked(int threads) {
  require(threads >= 1, "threads", "be at least 1");
  return std::min(threads, kMaxThreads);
}

Shape shape_of(const py::array& array) { return {array.shape(), array.shape() + array.ndim()}; }

// Appends an array whose memory is reused once it, and every tensor made from it, is gone.
float* append_empty(Arrays& arrays, const Shape& shape) {
  const Index size = std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies());
  auto buffer = std::make_unique<Buffer<float>>(borrow<float>(size));
  const py::capsule owner(buffer.get(),
                          [](void* held) { delete static_cast<Buffer<float>*>(held); });
  float* data = buffer.release()->get();
  arrays.push_back(py::array_t<float>(shape, data, owner));
  return data;
}

template <typename Work>
auto without_gil(const Work& work) {
  const py::gil_scoped_release released;
  return work();
}

Linear linear_of(const py::array& x, const Arrays& parameters,
                 const std::optional<py::array>& noise) {
  require(parameters.size() == (noise ? 4 : 2), "parameters", "be two, or four with noise");
  data_of(x, "x", {kAny, kAny, kAny});
  const Index members = x.shape(0), rows = x.shape(1), in = x.shape(2);
  const float* weight = data_of(parameters[0], "weight", {members, kAny, in});
  const Index out = parameters[0].shape(1);
  Linear layer{members, rows, in, out, weight, data_of(parameters[1], "bias", {members, 1, out})};
  if (!noise) return layer;
  layer.weight_sigma = data_of(parameters[2], "weight_sigma", {members, out, in});
  layer.bias_sigma = data_of(parameters[3], "bias_sigma", {members, 1, out});
  layer.noise = data_of(*noise, "noise", {members, kAny, in + out});
  layer.draws = noise->shape(1);
  require(rows % layer.draws == 0, "the draws", "divide the rows");
  return layer;
}

py::array linear(int threads, const py::array& x, const Arrays& parameters,
                 const std::optional<py::array>& noise) {
  const Linear layer = linear_of(x, parameters, noise);
  const auto* input = static_cast<const float*>(x.data());
  Arrays result;
  float* y = append_empty(result, {layer.members, layer.rows, layer.out});
  without_gil([&, team = checked(threads)] { linear_forward(team, layer, input, y); });
  return result[0];
}

Arrays linear_gradients(int threads, const py::array& x, const Arrays& parameters,
                        const std::optional<py::array>& noise, const py::array& y_gradient,
                        bool of_x) {
  const Linear layer = linear_of(x, parameters, noise);
  require(layer.draws == 1, "noise", "be a single draw");
  const auto* input = static_cast<const float*>(x.data());
  const float* above = data_of(y_gradient, "y_gradient", {layer.members, layer.rows, layer.out});
  Arrays result;
  const auto like = [&](std::size_t index) {
    return index < parameters.size() ? append_empty(result, shape_of(parameters[index])) : nullptr;
  };
  const LinearGradients gradients{of_x ? append_empty(result, shape_of(x)) : nullptr, like(0),
                                  like(1), like(2), like(3)};
  without_gil(
      [&, team = checked(threads)] { linear_backward(team, layer, input, above, gradients); });
  return result;
}

std::shared_ptr<Patches> find_patches(int threads, const py::array& pixels,
                                      const std::optional<py::array>& center, float scale,
                                      const std::vector<std::pair<int, int>>& pairs) {
  const auto* data = data_of<const std::uint8_t>(pixels, "pixels", {kAny, kAny, kAny, kAny});
  Images images{
      pixels.shape(0), pixels.shape(1), pixels.shape(2), pixels.shape(3), data, nullptr, scale};
  if (center)
    images.center = data_of(*center, "center", {images.channels, images.height, images.width});
  std::vector<Window> windows;
  for (const auto& [kernel, stride] : pairs) windows.push_back({kernel, stride});
  return without_gil(
      [&, team = checked(threads)] { return std::make_shared<Patches>(team, images, windows); });
}

// A forward pass, which keeps what the backward pass needs.
class Convolution {
 public:
  Convolution(int threads, std::shared_ptr<Patches> patches, Arrays parameters)
      : patches_(std::move(patches)), parameters_(std::move(parameters)) {
    require(patches_ && parameters_.size() == 2 * patches_->levels.size(), "parameters",
            "be a weight and a bias for each window of the patches");
    for (const Patches::Level& level : patches_->levels) {
      const py::array &weight = parameters_[2 * layers_.size()], &bias = (&weight)[1];
      const Index channels = layers_.empty() ? patches_->channels : layers_.back().count;
      const float* data = data_of(weight, "weight", {kAny, level.kernel, level.kernel, channels});
      layers_.push_back({weight.shape(0), data, data_of(bias, "bias", {weight.shape(0)})});
    }
    float* output = append_empty(
        output_, {patches_->batch, patches_->height, patches_->width, layers_.back().count});
    activations_ = without_gil(
        [&, team = checked(threads)] { return convolve(team, *patches_, layers_, output); });
  }

  py::array output() const { return output_[0]; }

  Arrays gradients(int threads, const py::array& output_gradient) const {
    const float* above =
        data_of(output_gradient, "output_gradient",
                {patches_->batch, patches_->height, patches_->width, layers_.back().count});
    Arrays result;
    std::vector<Filters<float>> gradients;
    for (const Patches::Level& level : patches_->levels) {
      const Index channels = gradients.empty() ? patches_->channels : gradients.back().count;
      const Index count = layers_[gradients.size()].count;
      gradients.push_back({count,
                           append_empty(result, {count, level.kernel, level.kernel, channels}),
                           append_empty(result, {count})});
    }
    without_gil([&, team = checked(threads)] {
      convolve_backward(team, *patches_, layers_, activations_, above, gradients);
    });
    return result;
  }

 private:
  std::shared_ptr<Patches> patches_;
  Arrays parameters_, output_;
  std::vector<Filters<const float>> layers_;
  Activations activations_;
};

double adam(int threads, const Arrays& gradients, const Arrays& state, double rate, double beta1,
            double beta2, double eps, double count, std::optional<double> clip, bool each_tensor) {
  const std::size_t total = gradients.size();
  require(state.size() == 3 * total, "state", "hold three arrays for each gradient");
  std::vector<AdamTensor> tensors;
  for (std::size_t i = 0; i < total; ++i) {
    const Index size = gradients[i].size();
    tensors.push_back({size, data_of(gradients[i], "a gradient", {size}),
                       data_of<float>(state[i], "a parameter", {size}),
                       data_of<float>(state[total + i], "a moment", {size}),
                       data_of<float>(state[2 * total + i], "a moment", {size})});
  }
  const double limit = clip.value_or(std::numeric_limits<double>::infinity());
  const AdamSettings settings{rate, beta1, beta2, eps, count, limit, each_tensor};
  return without_gil([&, team = checked(threads)] { return adam_step(team, tensors, settings); });
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  module.doc() = "The CPU kernels of rainbowx. Use them through rainbowx.kernels.";
  module.def("linear", linear);
  module.def("linear_gradients", linear_gradients);
  module.def("adam", adam);
  py::class_<Patches, std::shared_ptr<Patches>>(module, "Patches")
      .def(py::init(&find_patches))
      .def_property_readonly("distinct", [](const Patches& patches) {
        Shape counts;
        for (const Patches::Level& level : patches.levels) counts.push_back(level.count);
        return counts;
      });
  py::class_<Convolution>(module, "Convolution")
      .def(py::init<int, std::shared_ptr<Patches>, Arrays>())
      .def_property_readonly("output", &Convolution::output)
      .def("gradients", &Convolution::gradients);
}

}  // namespace rainbowx::kernels
