// Drives the kernels over ragged sizes, with buffers of exactly the right length, so that the
// sanitizers see their edges. tests/kernels compares the values with PyTorch's.
#include <cmath>
#include <vector>

#include "check.h"
#include "convolution.h"
#include "linear.h"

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
    const Linear layer{kMembers,    rows,          in,          out,          weight.data(),
                       bias.data(), weight.data(), bias.data(), noise.data(), draws};
    linear_forward(1, layer, x.data(), y.data());
    CHECK(all_are(y, 2 * in + 2));
    if (draws > 1) continue;
    Floats dx = x, dw = weight, db = bias, dws = weight, dbs = bias;
    linear_backward(1, layer, x.data(), Floats(y.size(), 1).data(),
                    {dx.data(), dw.data(), db.data(), dws.data(), dbs.data()});
    CHECK(all_are(dx, 2 * out) && all_are(dw, rows) && all_are(dws, rows) && all_are(dbs, rows));
  }
}

// With weights of 1 and a bias of 0, each output is the sum of its window.
void test_convolution(Index width, Window window) {
  constexpr Index kBatch = 3, kChannels = 2, kHeight = 13, kFilters = 5, kAbove = 3;
  std::vector<std::uint8_t> pixels(kBatch * kChannels * kHeight * width, 1);
  pixels[0] = 2;
  const Floats center(pixels.size() / kBatch, 0);
  const Images images{kBatch, kChannels, kHeight, width, pixels.data(), center.data(), 1};
  const Patches patches(1, images, {window, {1, 1}});
  const Index area = window.kernel * window.kernel * kChannels;
  Floats first(kFilters * area, 1), second(kAbove * kFilters, 1), low(kFilters), high(kAbove);
  const std::vector<Filters<const float>> layers{{kFilters, first.data(), low.data()},
                                                 {kAbove, second.data(), high.data()}};
  Floats output(kBatch * patches.height * patches.width * kAbove);
  const Activations activations = convolve(1, patches, layers, output.data());
  CHECK(output.front() == (area + 1) * kFilters && output.back() == area * kFilters);

  Floats d_first = first, d_second = second, d_low = low, d_high = high;
  const std::vector<Filters<float>> gradients{{kFilters, d_first.data(), d_low.data()},
                                              {kAbove, d_second.data(), d_high.data()}};
  convolve_backward(2, patches, layers, activations, Floats(output.size(), 1).data(), gradients);
  CHECK(all_are(d_high, output.size() / kAbove) && all_are(d_low, output.size()));
}

}  // namespace

int main() {
  for (const Index rows : {1, 7, 260}) {
    for (const Index size : {1, 13, 64, 101}) test_linear(rows, size, 102 - size);
  }
  for (const Index width : {9, 16, 37}) {
    for (const Window window : {Window{8, 4}, {5, 5}, {6, 3}, {3, 2}})
      test_convolution(width, window);
  }
}
