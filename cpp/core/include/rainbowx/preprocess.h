// From emulator screens to the frames that an agent sees.
//
// All arithmetic is exact: a resized pixel is the mean of the area that it covers, rounded to the
// nearest level with halves going up. The vector and portable paths therefore give equal bytes.
// Images are contiguous and row-major. Const methods may be called from any number of threads.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace rainbowx {

// "avx2" or "portable": the widest path that this CPU can take.
const char* vector_path();

struct ImageSize {
  int height;
  int width;
  std::size_t pixels() const { return static_cast<std::size_t>(height) * width; }
};

// The grey level of each of 256 colour indices, filled in as colours are met.
class Palette {
 public:
  explicit Palette(bool vectorise = true);

  // Records that indices[i] is shown as greys[i].
  void learn(const std::uint8_t* indices, const std::uint8_t* greys, std::size_t count);

  // Whether every one of the indices has been learned.
  bool covers(const std::uint8_t* indices, std::size_t count) const;

  // out[i] = the brighter of first[i] and second[i]. An index not yet learned is black.
  void brightest(const std::uint8_t* first, const std::uint8_t* second, std::size_t count,
                 std::uint8_t* out) const;

 private:
  bool vectorise_;
  std::array<std::uint8_t, 256> grey_{};
  std::array<bool, 256> known_{};
  // The same two tables, laid out for byte shuffles; preprocess_avx2.h describes them.
  std::array<std::uint8_t, 256> grey_steps_{};
  std::array<std::uint8_t, 32> known_bits_{};
};

// Area resizing from one size to another, up or down. Build it once: it holds the weights.
class Resizer {
 public:
  static constexpr int kMaxSide = 16384;

  // Throws std::invalid_argument unless every side is in 1..kMaxSide.
  Resizer(ImageSize source, ImageSize target, bool vectorise = true);

  ImageSize source() const { return source_; }
  ImageSize target() const { return target_; }

  void resize(const std::uint8_t* image, std::uint8_t* out) const;

  // Palette lookup, maximum and resize in one pass over two screens of colour indices.
  void pool(const Palette& palette, const std::uint8_t* first, const std::uint8_t* second,
            std::uint8_t* out) const;

  // For the vector kernel: the weights of eight neighbouring output pixels, for two neighbouring
  // taps. Each half of a register loads eight sums from its own offset and shuffles them into four
  // pairs.
  struct TapPair {
    std::int32_t offsets[8];  // Where each output's pair starts in the row of sums.
    std::uint8_t shuffle[32];
    std::int16_t weights[16];
  };

 private:
  // Output i is the sum over t < taps of weights[i * taps + t] * input[start[i] + t], over total.
  struct Axis {
    Axis(int inputs, int outputs);
    int taps;
    std::uint32_t total;
    std::vector<int> start;
    std::vector<std::uint16_t> weights;
  };

  void plan_vector_columns();
  // `rows` points to each source row. A run of equal rows may share one pointer.
  void resize_rows(const std::uint8_t* const* rows, std::uint8_t* out) const;
  // Writes output row y from the source rows that it covers, which `rows` points to.
  void resize_row(int y, const std::uint8_t* const* rows, std::uint8_t* out) const;

  ImageSize source_;
  ImageSize target_;
  Axis rows_;
  Axis columns_;
  std::vector<TapPair> vector_columns_;  // Empty on the portable path.
};

// Luma by ITU-R BT.601, correctly rounded, from pixels of `channels` bytes that begin with R, G, B.
void rgb_to_grey(const std::uint8_t* pixels, std::size_t count, int channels, std::uint8_t* out);

}  // namespace rainbowx
