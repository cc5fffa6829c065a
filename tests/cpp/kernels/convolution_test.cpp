// Pixels and weights are small whole numbers, so every activation is exact in float. The kernel and
// the naive loops therefore agree on each ReLU and each pool's winner, even where there is a tie.
#include "convolution.h"

#include "values.h"

namespace {

struct Step {
  Stage stage;
  Index filters;
};

Step convolution(Index filters, int kernel, int stride, int padding = 0) {
  return {{kernel, stride, padding, false, false, false}, filters};
}
Step after_relu(Index filters, int kernel, int stride, int padding = 0) {
  return {{kernel, stride, padding, false, true, false}, filters};
}
Step with_skip(Index filters) { return {{3, 1, 1, false, true, true}, filters}; }
Step max_pool(Index channels, int kernel, int stride, int padding) {
  return {{kernel, stride, padding, true, false, false}, channels};
}

Floats whole_numbers(Index size) {
  Floats values = random_floats(size);
  for (float& value : values) value = std::round(value);
  return values;
}

// Values [batch, height, width, channels], and their gradient.
struct Activations {
  Index batch, height, width, channels;
  Doubles values = Doubles(batch * height * width * channels);
  Doubles gradient = values;
};

struct NaiveLayer {
  Stage stage;
  Index filters, channels;
  Floats weight = whole_numbers(stage.pools ? 0 : filters * stage.kernel * stage.kernel * channels);
  Floats bias = whole_numbers(stage.pools ? 0 : filters);
  Doubles grad_weight = Doubles(weight.size()), grad_bias = Doubles(bias.size());

  // Calls visit(first input channel, first weight) for each tap of output element `at` that is not
  // padding.
  template <typename Visit>
  void for_each_tap(const Activations& input, const Activations& output, Index at,
                    const Visit& visit) const {
    const Index position = at / filters, image = position / output.width / output.height;
    const Index top = position / output.width % output.height * stage.stride - stage.padding;
    const Index left = position % output.width * stage.stride - stage.padding;
    const Index taps = stage.kernel * stage.kernel;
    for (Index tap = 0; tap < taps; ++tap) {
      const Index y = top + tap / stage.kernel, x = left + tap % stage.kernel;
      if (y < 0 || y >= input.height || x < 0 || x >= input.width) continue;
      visit(((image * input.height + y) * input.width + x) * channels,
            (at % filters * taps + tap) * channels);
    }
  }

  // As in PyTorch, the first of equal values wins.
  Index winner(const Activations& input, const Activations& output, Index at) const {
    Index best = -1;
    for_each_tap(input, output, at, [&](Index source, Index) {
      source += at % filters;
      if (best < 0 || input.values[source] > input.values[best]) best = source;
    });
    return best;
  }

  Activations forward(const Activations& input) const {
    const auto side = [&](Index size) {
      return (size + 2 * stage.padding - stage.kernel) / stage.stride + 1;
    };
    Activations output{input.batch, side(input.height), side(input.width), filters};
    for (Index at = 0; at < std::ssize(output.values); ++at) {
      double sum = stage.pools ? input.values[winner(input, output, at)] : bias[at % filters];
      for_each_tap(input, output, at, [&](Index source, Index first_weight) {
        for (Index c = 0; !stage.pools && c < channels; ++c) {
          const double value = input.values[source + c];
          if (!stage.rectifies || value > 0) sum += value * weight[first_weight + c];
        }
      });
      output.values[at] = sum;
    }
    return output;
  }

  void backward(Activations& input, const Activations& output) {
    for (Index at = 0; at < std::ssize(output.values); ++at) {
      const double gradient = output.gradient[at];
      if (stage.pools) input.gradient[winner(input, output, at)] += gradient;
      if (stage.pools || gradient == 0) continue;
      grad_bias[at % filters] += gradient;
      for_each_tap(input, output, at, [&](Index source, Index first_weight) {
        for (Index c = 0; c < channels; ++c) {
          const double value = input.values[source + c];
          if (stage.rectifies && value <= 0) continue;
          grad_weight[first_weight + c] += gradient * value;
          input.gradient[source + c] += gradient * weight[first_weight + c];
        }
      });
    }
  }
};

void add(const Doubles& from, Doubles& to) {
  for (std::size_t i = 0; i < from.size(); ++i) to[i] += from[i];
}

// Runs the layers and a last ReLU forwards and backwards. Returns the output.
Doubles naive_pass(const Images& images, const Floats& pixels, std::vector<NaiveLayer>& layers,
                   const Floats& grad_output) {
  std::vector<Activations> levels{{images.batch, images.height, images.width, images.channels}};
  const Index area = images.height * images.width, image_size = images.channels * area;
  for (Index i = 0; i < std::ssize(pixels); ++i) {
    const float center = images.center ? images.center[i % image_size] : 0;
    const Index position = i / image_size * area + i % area;
    levels[0].values[position * images.channels + i % image_size / area] =
        (pixels[i] - center) * images.scale;
  }
  for (std::size_t i = 0; i < layers.size(); ++i) {
    levels.push_back(layers[i].forward(levels[i]));
    if (layers[i].stage.skips) add(levels[i - 1].values, levels[i + 1].values);
  }
  Activations& last = levels.back();
  for (std::size_t i = 0; i < last.values.size(); ++i) {
    last.gradient[i] = last.values[i] > 0 ? grad_output[i] : 0;
    last.values[i] = std::max(last.values[i], 0.0);
  }
  for (std::size_t i = layers.size(); i-- > 0;) {
    layers[i].backward(levels[i], levels[i + 1]);
    if (layers[i].stage.skips) add(levels[i + 1].gradient, levels[i - 1].gradient);
  }
  return last.values;
}

// Each image is the one before, with about `changed_fraction` of its pixels drawn again.
Floats drifting_pixels(Index batch, Index image_size, float changed_fraction) {
  Floats pixels(batch * image_size);
  for (Index i = 0; i < std::ssize(pixels); ++i) {
    if (i >= image_size) pixels[i] = pixels[i - image_size];
    if (uniform() < changed_fraction) pixels[i] = std::floor(4 * uniform());
  }
  return pixels;
}

struct Input {
  Index batch, channels, height, width;
  float changed_fraction;
};

void check(int threads, const Input& input, const std::vector<Step>& steps) {
  const Index image_size = input.channels * input.height * input.width;
  const Floats pixels = drifting_pixels(input.batch, image_size, input.changed_fraction);
  const std::vector<std::uint8_t> bytes(pixels.begin(), pixels.end());
  const Floats center = whole_numbers(image_size);
  // A center makes most cells distinct, so the images with few changes go without one.
  Images images{input.batch,   input.channels,
                input.height,  input.width,
                pixels.data(), input.changed_fraction > 0.1f ? center.data() : nullptr,
                0.5f};

  std::vector<Stage> stages;
  std::vector<NaiveLayer> layers;
  for (const Step& step : steps) {
    stages.push_back(step.stage);
    layers.push_back(
        {step.stage, step.filters, layers.empty() ? input.channels : layers.back().filters});
  }
  const Geometry geometry(images, stages);
  const Geometry::Level& last = geometry.levels.back();
  const Floats grad_output =
      random_floats(input.batch * last.height * last.width * steps.back().filters);
  const Doubles expected_output = naive_pass(images, pixels, layers, grad_output);
  CHECK(std::ranges::max(expected_output) > 0);

  for (const bool as_bytes : {false, true}) {
    if (as_bytes) images.pixels = bytes.data();
    std::vector<Floats> grad_weights, grad_biases;
    std::vector<Filters<const float>> filters;
    std::vector<Filters<float>> gradients;
    for (const NaiveLayer& layer : layers) {
      filters.push_back({layer.filters, layer.weight.data(), layer.bias.data()});
      gradients.push_back({layer.filters,
                           grad_weights.emplace_back(unwritten(layer.weight.size())).data(),
                           grad_biases.emplace_back(unwritten(layer.bias.size())).data()});
    }
    Floats output = unwritten(grad_output.size());
    const auto patches = std::make_shared<const Patches>(threads, images, geometry);
    Convolution(threads, patches, filters, output.data(), true)
        .backward(threads, grad_output.data(), gradients);
    CHECK(close(output, expected_output, 0));
    for (std::size_t i = 0; i < layers.size(); ++i) {
      CHECK(close(grad_weights[i], layers[i].grad_weight));
      CHECK(close(grad_biases[i], layers[i].grad_bias));
    }
  }
}

// A diverged network must show NaN, as it does in PyTorch, and not a plausible number.
void check_that_nan_passes_a_pool_and_relu() {
  const Floats pixels{1, NAN, 3, 4, 5, 6, 7, 8};
  const Images images{1, 1, 2, 4, pixels.data(), nullptr, 1};
  const Geometry geometry(
      images, {convolution(1, 1, 1).stage, max_pool(1, 2, 2, 0).stage, after_relu(1, 1, 1).stage});
  const float weight = 1, bias = 0;
  const std::vector<Filters<const float>> filters(3, {1, &weight, &bias});
  Floats output(2);
  Convolution(1, std::make_shared<const Patches>(1, images, geometry), filters, output.data(),
              false);
  CHECK(std::isnan(output[0]) && output[1] == 8);
}

}  // namespace

int main() {
  check_that_nan_passes_a_pool_and_relu();
  for (const Index width : {9, 16, 37}) {
    for (const auto& [kernel, stride] : {std::pair{8, 4}, {5, 5}, {6, 3}, {3, 2}, {9, 9}}) {
      check(2, {3, 2, 13, width, 0.02f}, {convolution(5, kernel, stride), after_relu(11, 1, 1)});
    }
  }
  // These have more than one strip of filters, more than one run of fields, and several shards.
  check(1, {2, 5, 12, 16, 1}, {convolution(70, 4, 4), after_relu(67, 2, 1), after_relu(33, 2, 1)});
  check(1, {2, 3, 19, 21, 1}, {convolution(4, 2, 1), after_relu(17, 2, 2)});
  check(2, {70, 1, 6, 7, 0.05f}, {convolution(3, 3, 1, 1), after_relu(6, 3, 2, 1)});
  // These have padding, pools and skips, as an IMPALA encoder has.
  for (const float changed_fraction : {0.03f, 1.0f}) {
    check(2, {3, 2, 9, 11, changed_fraction},
          {convolution(5, 3, 1, 1), max_pool(5, 3, 2, 1), after_relu(7, 3, 1, 1), with_skip(5),
           after_relu(5, 3, 1, 1), with_skip(5), convolution(18, 3, 1, 1), max_pool(18, 2, 2, 0)});
  }
}
