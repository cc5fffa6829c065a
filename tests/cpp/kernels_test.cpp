// Drives the kernels over ragged sizes, with buffers of exactly the right length, so that the
// sanitizers see their edges. tests/kernels compares the values with PyTorch's.
#include <memory>
#include <utility>
#include <vector>

#include "check.h"
#include "convolution.h"
#include "weight_gradient.h"

using namespace rainbowx::kernels;
using Floats = std::vector<float>;

namespace {

bool all_are(const Floats& values, float expected) {
  return std::ranges::all_of(values, [&](float value) { return value == expected; });
}

// With ones everywhere, every noisy weight and bias is 2.
void test_linear(Index rows, Index in, Index out) {
  constexpr Index kMembers = 2;
  const Floats x(kMembers * rows * in, 1), weight(kMembers * out * in, 1), bias(kMembers * out, 1);
  Floats y(kMembers * rows * out);
  for (const Index draws : {rows, Index{1}}) {
    const Floats noise(kMembers * draws * (in + out), 1);
    const LinearInputs layer{kMembers, rows, in, out, x.data(), noise.data(), draws};
    const Noisy<const float> weights{weight.data(), weight.data()};
    linear_forward(1, layer, weights, {bias.data(), bias.data()}, y.data());
    CHECK(all_are(y, 2 * in + 2));
    if (draws > 1) continue;
    Floats dx = x, dw = weight, db = bias, dws = weight, dbs = bias;
    const Floats dy(y.size(), 1);
    input_gradient(1, layer, weights, dy.data(), true, dx.data());
    WeightGradient(1, layer, dy.data()).write(1, {dw.data(), dws.data()});
    bias_gradient(layer, dy.data(), {db.data(), dbs.data()});
    CHECK(all_are(dx, 2 * out) && all_are(dw, rows) && all_are(dws, rows) && all_are(dbs, rows));
  }
}

// With weights of 1 and a bias of 0, each output is the sum of its window.
void test_convolution(Index width, int kernel, int stride) {
  constexpr Index kBatch = 3, kChannels = 2, kHeight = 13, kFilters = 5, kAbove = 3;
  std::vector<std::uint8_t> pixels(kBatch * kChannels * kHeight * width, 1);
  pixels[0] = 2;
  const Floats center(pixels.size() / kBatch, 0);
  const Images images{kBatch, kChannels, kHeight, width, pixels.data(), center.data(), 1};
  const Geometry geometry(
      images, {{kernel, stride, 0, false, false, false}, {1, 1, 0, false, true, false}});
  const auto patches = std::make_shared<const Patches>(2, images, geometry);
  const Index area = kernel * kernel * kChannels;
  Floats first(kFilters * area, 1), second(kAbove * kFilters, 1), low(kFilters), high(kAbove);
  const std::vector<Filters<const float>> layers{{kFilters, first.data(), low.data()},
                                                 {kAbove, second.data(), high.data()}};
  Floats output(kBatch * geometry.levels.back().height * geometry.levels.back().width * kAbove);
  const Convolution convolution(1, patches, layers, output.data(), true);
  CHECK(output.front() == (area + 1) * kFilters && output.back() == area * kFilters);

  Floats d_first = first, d_second = second, d_low = low, d_high = high;
  const std::vector<Filters<float>> gradients{{kFilters, d_first.data(), d_low.data()},
                                              {kAbove, d_second.data(), d_high.data()}};
  convolution.backward(2, Floats(output.size(), 1).data(), gradients);
  CHECK(all_are(d_high, output.size() / kAbove) && all_are(d_low, output.size()));
}

}  // namespace

int main() {
  for (const Index rows : {1, 7, 260}) {
    for (const Index size : {1, 13, 64, 101}) test_linear(rows, size, 102 - size);
  }
  for (const Index width : {9, 16, 37}) {
    for (const auto& [kernel, stride] : {std::pair{8, 4}, {5, 5}, {6, 3}, {3, 2}})
      test_convolution(width, kernel, stride);
  }
}
