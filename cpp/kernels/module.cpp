#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <limits>
#include <optional>
#include <string>

#include "adam.h"
#include "convolution.h"
#include "layer_norm.h"
#include "linear.h"
#include "pooled_array.h"
#include "quantile_loss.h"
#include "unpicklable.h"

namespace rainbowx::kernels {
namespace {

namespace py = pybind11;
using Arrays = std::vector<py::array>;
using Noise = std::optional<py::array>;
using Stages = std::vector<std::tuple<int, int, int, bool, bool, bool>>;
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

template <typename Work>
auto without_gil(const Work& work) {
  const py::gil_scoped_release released;
  return work();
}

py::array empty(Index size) {
  require(size >= 1 && size < Index{1} << 44, "size", "be from 1 to 2**44");
  return pooled_array(py::dtype::of<float>(), {size});
}

// `y` is the layer's output, or its gradient.
LinearInputs inputs_of(const py::array& x, const Noise& noise, const py::array& y) {
  const float* values = data_of(x, "x", {kAny, kAny, kAny});
  data_of(y, "y", {x.shape(0), x.shape(1), kAny});
  LinearInputs layer{x.shape(0), x.shape(1), x.shape(2), y.shape(2), values};
  if (!noise) return layer;
  layer.noise = data_of(*noise, "noise", {layer.members, kAny, layer.in + layer.out});
  layer.draws = noise->shape(1);
  require(layer.rows % layer.draws == 0, "the draws", "divide the rows");
  return layer;
}

// A layer's inputs and the gradient of its output.
std::pair<LinearInputs, const float*> factors_of(const py::array& x, const Noise& noise,
                                                 const py::array& grad_output) {
  const LinearInputs layer = inputs_of(x, noise, grad_output);
  require(layer.draws == 1, "noise", "be a single draw");
  return {layer, static_cast<const float*>(grad_output.data())};
}

template <typename Float>
Noisy<Float> noisy_of(const Arrays& arrays, const char* name, const LinearInputs& layer,
                      Index height) {
  require(arrays.size() == (layer.noise ? 2 : 1), name, "be one array, or two with noise");
  const auto data = [&](const py::array& array) {
    return data_of<Float>(array, name, {layer.members, height, layer.out});
  };
  return {data(arrays[0]), layer.noise ? data(arrays[1]) : nullptr};
}

void linear(int threads, const py::array& x, const Noise& noise, const Arrays& weights,
            const Arrays& biases, const py::array& y) {
  const LinearInputs layer = inputs_of(x, noise, y);
  const auto weight = noisy_of<const float>(weights, "weights", layer, layer.in);
  const auto bias = noisy_of<const float>(biases, "biases", layer, 1);
  float* output = data_of<float>(y, "y", {kAny, kAny, kAny});
  without_gil([&, team = checked(threads)] { linear_forward(team, layer, weight, bias, output); });
}

void linear_input_gradient(int threads, const py::array& x, const Noise& noise,
                           const py::array& grad_output, const Arrays& weights, bool only_nonzero,
                           const py::array& grad_input) {
  const auto factors = factors_of(x, noise, grad_output);
  const LinearInputs& layer = factors.first;
  const auto weight = noisy_of<const float>(weights, "weights", layer, layer.in);
  float* result = data_of<float>(grad_input, "grad_input", {layer.members, layer.rows, layer.in});
  without_gil([&, team = checked(threads)] {
    input_gradient(team, layer, weight, factors.second, only_nonzero, result);
  });
}

void linear_weight_gradient(int threads, const py::array& x, const Noise& noise,
                            const py::array& grad_output, const Arrays& gradients) {
  const auto factors = factors_of(x, noise, grad_output);
  const auto result = noisy_of<float>(gradients, "gradients", factors.first, factors.first.in);
  without_gil([&, team = checked(threads)] {
    WeightGradient(team, factors.first, factors.second).write(team, result);
  });
}

void linear_bias_gradient(const py::array& x, const Noise& noise, const py::array& grad_output,
                          const Arrays& gradients) {
  const auto [layer, grad_values] = factors_of(x, noise, grad_output);
  bias_gradient(layer, grad_values, noisy_of<float>(gradients, "gradients", layer, 1));
}

LayerNorm norm_of(const py::array& x, const py::array& gain) {
  const float* values = data_of(x, "x", {kAny, kAny, kAny});
  return {x.shape(0), x.shape(1), x.shape(2), values,
          data_of(gain, "gain", {x.shape(0), 1, x.shape(2)})};
}

void layer_norm(const py::array& x, const py::array& gain, const py::array& bias,
                const py::array& y) {
  const LayerNorm norm = norm_of(x, gain);
  layer_norm_forward(norm, data_of(bias, "bias", {norm.members, 1, norm.size}),
                     data_of<float>(y, "y", {norm.members, norm.rows, norm.size}));
}

void layer_norm_gradients(const py::array& x, const py::array& gain, const py::array& y,
                          const py::array& grad_output, const py::array& grad_input,
                          const py::array& grad_gain, const py::array& grad_bias) {
  const LayerNorm norm = norm_of(x, gain);
  const std::initializer_list<Index> all = {norm.members, norm.rows, norm.size},
                                     one = {norm.members, 1, norm.size};
  layer_norm_backward(norm, data_of(y, "y", all), data_of(grad_output, "grad_output", all),
                      data_of<float>(grad_input, "grad_input", all),
                      data_of<float>(grad_gain, "grad_gain", one),
                      data_of<float>(grad_bias, "grad_bias", one));
}

// Finds the distinct fields of an array of images. `find` reads the array anew at every call.
class PatchSearch {
 public:
  PatchSearch(py::array pixels, std::optional<py::array> center, float scale, const Stages& stages)
      : pixels_(std::move(pixels)), center_(std::move(center)), scale_(scale) {
    for (const auto& [kernel, stride, padding, pools, rectifies, skips] : stages) {
      stages_.push_back({kernel, stride, padding, pools, rectifies, skips});
    }
    Geometry(checked_images(), stages_);  // Throws if the stages do not fit the images.
  }

  void find(int threads) {
    // Python can reshape or resize the arrays at any time, so they are checked again.
    const Images images = checked_images();
    const Geometry geometry(images, stages_);
    found.reset();
    found = without_gil([&, team = checked(threads)] {
      return std::make_shared<const Patches>(team, images, geometry);
    });
  }

  Shape distinct() const {
    require(found != nullptr, "find", "be called first");
    Shape counts(stages_.size());
    for (const Shard& shard : found->shards) {
      for (std::size_t i = 0; i < counts.size(); ++i) counts[i] += shard.levels[i].count;
    }
    return counts;
  }

  std::shared_ptr<const Patches> found;

 private:
  Images checked_images() const {
    const std::initializer_list<Index> any = {kAny, kAny, kAny, kAny};
    decltype(Images::pixels) data;
    if (pixels_.itemsize() == 1) {
      data = data_of<const std::uint8_t>(pixels_, "pixels", any);
    } else {
      data = data_of(pixels_, "pixels", any);
    }
    const Index* shape = pixels_.shape();
    const float* center =
        center_ ? data_of(*center_, "center", {shape[1], shape[2], shape[3]}) : nullptr;
    return {shape[0], shape[1], shape[2], shape[3], data, center, scale_};
  }

  py::array pixels_;
  std::optional<py::array> center_;
  float scale_;
  std::vector<Stage> stages_;
};

// Checks each convolution's weight and bias, and the last layer's output, and returns their memory.
// The backward pass uses it for their gradients, which have the same shapes.
template <typename Float, typename Output>
std::pair<std::vector<Filters<Float>>, Output*> stack_of(const Geometry& geometry,
                                                         const Arrays& arrays,
                                                         const py::array& output) {
  std::vector<Filters<Float>> layers;
  std::size_t used = 0;
  for (const Geometry::Level& level : geometry.levels) {
    const Index channels = layers.empty() ? geometry.channels : layers.back().count;
    if (level.stage.pools) {
      layers.push_back({channels, nullptr, nullptr});
      continue;
    }
    require(used + 2 <= arrays.size(), "parameters", "be a weight and a bias for each convolution");
    const py::array &weight = arrays[used++], &bias = arrays[used++];
    const Index kernel = level.stage.kernel,
                count = level.stage.skips ? layers.end()[-2].count : kAny;
    Float* data = data_of<Float>(weight, "weight", {count, kernel, kernel, channels});
    layers.push_back({weight.shape(0), data, data_of<Float>(bias, "bias", {weight.shape(0)})});
  }
  const Geometry::Level& last = geometry.levels.back();
  return {layers, data_of<Output>(output, "output",
                                  {geometry.batch, last.height, last.width, layers.back().count})};
}

// The latest forward pass, for its backward pass.
class ConvolutionPass {
 public:
  void forward(int threads, const PatchSearch& search, const Arrays& parameters,
               const py::array& output, bool keep) {
    const auto patches = search.found;
    require(patches != nullptr, "the patches", "be found first");
    const auto stack = stack_of<const float, float>(patches->geometry, parameters, output);
    latest_.reset();
    auto pass = without_gil([&, team = checked(threads)] {
      return std::make_shared<const Convolution>(team, patches, stack.first, stack.second, keep);
    });
    if (keep) latest_ = std::move(pass);
  }

  void backward(int threads, const py::array& grad_output, const Arrays& gradients) const {
    const auto pass = latest_;
    require(pass != nullptr, "a forward pass", "be kept first");
    const auto stack = stack_of<float, const float>(pass->geometry(), gradients, grad_output);
    for (std::size_t i = 0; i < stack.first.size(); ++i) {
      require(stack.first[i].count == pass->filters(i), "gradients", "match the forward pass");
    }
    without_gil([&, team = checked(threads)] { pass->backward(team, stack.second, stack.first); });
  }

 private:
  std::shared_ptr<const Convolution> latest_;
};

// `arrays` holds a parameter, its exp_avg, its exp_avg_sq and its step count, from `first` on.
AdamState state_of(const Arrays& arrays, std::size_t first, Index size) {
  return {data_of<float>(arrays[first], "a parameter", {size}),
          data_of<float>(arrays[first + 1], "exp_avg", {size}),
          data_of<float>(arrays[first + 2], "exp_avg_sq", {size}),
          *data_of(arrays[first + 3], "step", {1})};
}

void adam(int threads, const std::vector<Arrays>& plain,
          const std::vector<std::tuple<py::array, Noise, py::array, Arrays>>& factored,
          const py::array& learning_rate, double beta1, double beta2, double eps,
          std::optional<double> clip, bool each_tensor, const py::array& norm) {
  std::vector<AdamTensor> tensors;
  for (const Arrays& arrays : plain) {
    require(arrays.size() == 5, "a tensor", "have a gradient, a parameter, two moments and a step");
    const Index size = arrays[0].size();
    tensors.push_back({size, data_of(arrays[0], "a gradient", {size}), state_of(arrays, 1, size)});
  }
  std::vector<AdamLayer> layers;
  for (const auto& [x, noise, grad_output, state] : factored) {
    const auto [layer, grad_values] = factors_of(x, noise, grad_output);
    require(state.size() == (noise ? 8 : 4), "a layer", "have four arrays, or eight with noise");
    const Index size = layer.members * layer.in * layer.out;
    layers.push_back({{1, layer, grad_values},
                      state_of(state, 0, size),
                      noise ? state_of(state, 4, size) : AdamState{}});
  }
  const AdamSettings settings{
      *data_of(learning_rate, "learning_rate", {}),           beta1,      beta2, eps,
      clip.value_or(std::numeric_limits<double>::infinity()), each_tensor};
  float* result = data_of<float>(norm, "norm", {});
  *result = without_gil(
      [&, team = checked(threads)] { return adam_step(team, tensors, layers, settings); });
}

void quantile_loss(int threads, const py::array& values, const py::array& targets,
                   const py::array& fractions, float kappa, const py::array& losses,
                   const py::array& errors, const py::array& slopes) {
  const float* predicted = data_of(values, "values", {kAny, kAny});
  const Index rows = values.shape(0), count = values.shape(1);
  const float* target_values = data_of(targets, "targets", {rows, kAny});
  const Quantiles quantiles{
      rows,      count,         targets.shape(1),
      predicted, target_values, data_of(fractions, "fractions", {rows, count})};
  const QuantileLoss result{data_of<float>(losses, "losses", {rows}),
                            data_of<float>(errors, "errors", {rows}),
                            data_of<float>(slopes, "slopes", {rows, count})};
  without_gil([&, team = checked(threads)] { quantile_huber(team, quantiles, kappa, result); });
}

void gather_team(int threads) {
  for_each_task(checked(threads), checked(threads), [](Index) { asm volatile(""); });
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  module.doc() = "The CPU kernels of rainbowx. Use them through rainbowx.kernels.";
  use_avx2();  // A wrong RAINBOWX_VECTOR_PATH fails the import, before any work starts.
  module.attr("threaded") = kThreaded;
  module.def("empty", empty);
  module.def("gather_team", gather_team);
  module.def("linear", linear);
  module.def("linear_input_gradient", linear_input_gradient);
  module.def("linear_weight_gradient", linear_weight_gradient);
  module.def("linear_bias_gradient", linear_bias_gradient);
  module.def("layer_norm", layer_norm);
  module.def("layer_norm_gradients", layer_norm_gradients);
  module.def("adam", adam);
  module.def("quantile_loss", quantile_loss);
  unpicklable_class<PatchSearch>(module, "Patches")
      .def(py::init<py::array, std::optional<py::array>, float, const Stages&>())
      .def("find", &PatchSearch::find)
      .def_property_readonly("distinct", &PatchSearch::distinct);
  unpicklable_class<ConvolutionPass>(module, "Convolution")
      .def(py::init())
      .def("forward", &ConvolutionPass::forward)
      .def("backward", &ConvolutionPass::backward);
}

}  // namespace rainbowx::kernels
