// Compares preprocessing with its definition. Buffers have their exact size, for the sanitizers.
#include "rainbowx/preprocess.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

namespace {

using rainbowx::ImageSize;
using Bytes = std::vector<std::uint8_t>;

std::mt19937 generator(0);

int between(int least, int most) { return least + generator() % (most - least + 1); }

Bytes noise(std::size_t count) {
  Bytes bytes(count);
  for (auto& byte : bytes) byte = static_cast<std::uint8_t>(generator());
  return bytes;
}

void expect(bool holds, const char* what, ImageSize from, ImageSize to) {
  if (holds) return;
  std::fprintf(stderr, "%s: %dx%d to %dx%d\n", what, from.height, from.width, to.height, to.width);
  std::exit(1);
}

// The length that an input and an output pixel share, on a line of inputs * outputs cells.
std::int64_t overlap(int input, int inputs, int output, int outputs) {
  return std::max(0, std::min((input + 1) * outputs, (output + 1) * inputs) -
                         std::max(input * outputs, output * inputs));
}

Bytes naive_pool(const Bytes& greys, const Bytes& first, const Bytes& second, ImageSize from,
                 ImageSize to) {
  Bytes out;
  const std::int64_t area = from.pixels();
  for (int y = 0; y < to.height; ++y) {
    for (int x = 0; x < to.width; ++x) {
      std::int64_t sum = 0;
      for (int i = y * from.height / to.height; i * to.height < (y + 1) * from.height; ++i) {
        for (int j = x * from.width / to.width; j * to.width < (x + 1) * from.width; ++j) {
          const int at = i * from.width + j;
          sum += overlap(i, from.height, y, to.height) * overlap(j, from.width, x, to.width) *
                 std::max(greys[first[at]], greys[second[at]]);
        }
      }
      out.push_back(static_cast<std::uint8_t>((2 * sum + area) / (2 * area)));
    }
  }
  return out;
}

void check_pool(ImageSize from, ImageSize to) {
  Bytes indices(256), out(to.pixels());
  std::iota(indices.begin(), indices.end(), 0);
  const Bytes greys = noise(256), first = noise(from.pixels()), second = noise(from.pixels());
  rainbowx::Palette palette;
  palette.learn(indices.data(), greys.data(), 256);
  rainbowx::Resizer(from, to).pool(palette, first.data(), second.data(), out.data());
  expect(out == naive_pool(greys, first, second, from, to), "pool", from, to);
}

// Short strokes in few colours, so that most rows stand still and new colours keep turning up.
void check_series(ImageSize from, ImageSize to) {
  rainbowx::ScreenSeries series(from, to);
  const Bytes greys = noise(256);
  Bytes newer(from.pixels()), older, shown(from.pixels()), out(to.pixels());
  for (int frame = 0; frame < 40; ++frame) {
    older = newer;
    for (int stroke = between(0, 3); stroke > 0; --stroke) {
      const int size = static_cast<int>(newer.size()), start = between(0, size - 1);
      std::fill_n(&newer[start], std::min(between(1, 40), size - start), between(0, 15) * 17);
    }
    if (!series.push(newer.data())) {
      std::transform(newer.begin(), newer.end(), shown.begin(), [&](int i) { return greys[i]; });
      series.learn(shown.data());
    }
    if (frame == 0 || between(0, 9) == 0) {
      series.repeat();
      older = newer;
    }
    if (between(0, 2) == 0) {
      series.write_frame(out.data());
      expect(out == naive_pool(greys, older, newer, from, to), "series", from, to);
    }
  }
}

void check_covers() {
  for (int missing = 0; missing < 256; ++missing) {
    Bytes others;
    for (int index = 0; index < 256; ++index) {
      if (index != missing) others.push_back(static_cast<std::uint8_t>(index));
    }
    rainbowx::Palette palette;
    palette.learn(others.data(), others.data(), others.size());
    expect(palette.covers(others.data(), others.size()), "covers", {1, missing}, {});
    others[between(0, 254)] = static_cast<std::uint8_t>(missing);
    expect(!palette.covers(others.data(), others.size()), "does not cover", {1, missing}, {});
  }
}

}  // namespace

int main() {
  check_covers();
  for (const int height : {210, 214, 220, 230, 250}) {
    check_pool({height, 160}, {84, 84});
    check_series({height, 160}, {84, 84});
  }
  check_pool({2, 2048}, {1, 8});
  check_pool({128, 64}, {1, 63});
  check_pool({1, rainbowx::Resizer::kMaxSide}, {3, 1});
  for (int round = 0; round < 300; ++round) {
    const ImageSize from{between(1, 24), between(1, 100)}, to{between(1, 24), between(1, 100)};
    check_pool(from, to);
    if (round % 10 == 0) check_series({from.height, 32 * between(1, 3)}, to);
  }
}
