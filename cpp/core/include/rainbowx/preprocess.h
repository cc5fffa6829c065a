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

struct ImageSize {
  int height;
  int width;
  std::size_t pixels() const { return static_cast<std::size_t>(height) * width; }
};

// The grey level of each of 256 colour indices, filled in as colours are met.
class Palette {
 public:
  // Records that indices[i] is shown as greys[i].
  void learn(const std::uint8_t* indices, const std::uint8_t* greys, std::size_t count);

  // Whether every one of the indices has been learned.
  bool covers(const std::uint8_t* indices, std::size_t count) const;

  // out[i] = the brighter of first[i] and second[i]. An index not yet learned is black.
  // `out` may be one of the inputs if count is a multiple of 32.
  void brightest(const std::uint8_t* first, const std::uint8_t* second, std::size_t count,
                 std::uint8_t* out) const;

 private:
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
  Resizer(ImageSize source, ImageSize target);

  ImageSize source() const { return source_; }
  ImageSize target() const { return target_; }

  // If `changed` has a flag for each source row, only the rows of `out` that cover a flagged row
  // are written.
  void resize(const std::uint8_t* image, std::uint8_t* out,
              const std::uint8_t* changed = nullptr) const;

  // Palette lookup, maximum and resize of two screens of colour indices.
  void pool(const Palette& palette, const std::uint8_t* first, const std::uint8_t* second,
            std::uint8_t* out) const;

  // For the vector kernel: the weights of eight neighbouring output pixels, for two neighbouring
  // taps. Each half of a register loads eight sums and shuffles them into four pairs.
  struct alignas(32) TapPair {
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
  // Writes one output row, from the source rows that begin at `rows`.
  void resize_row(const std::uint8_t* rows, const std::uint16_t* row_weights,
                  std::uint8_t* out) const;

  ImageSize source_;
  ImageSize target_;
  Axis rows_;
  Axis columns_;
  std::vector<TapPair> vector_columns_;  // Empty on the portable path.
};

// Gives what Resizer::pool would for the last two of a series of screens. Little of a game's
// screen changes from one frame to the next, and only that is looked up and resized again.
class ScreenSeries {
 public:
  static constexpr int kBlockPixels = 32;

  // It starts as if two screens of index 0 had been pushed. Throws std::invalid_argument unless
  // the screen's width is a multiple of kBlockPixels, as Atari's 160 is.
  ScreenSeries(ImageSize screen, ImageSize frame);

  ImageSize screen_size() const { return resizer_.source(); }
  ImageSize frame_size() const { return resizer_.target(); }

  // Adds a screen of colour indices. If it returns false, a colour may be new: call learn().
  bool push(const std::uint8_t* screen);

  // Takes the newest screen in grey, to learn its colours.
  void learn(const std::uint8_t* greys);

  // Acts as if the newest screen had been pushed twice.
  void repeat();

  void write_frame(std::uint8_t* out);

 private:
  struct alignas(kBlockPixels) Block {
    std::uint8_t pixels[kBlockPixels];
  };

  bool learned_ = false;  // Whether every colour of newer_ is known.
  Resizer resizer_;
  Palette palette_;
  std::vector<Block> newer_, older_, grey_;
  std::vector<std::uint8_t> frame_;
  // Each has a bit for each block. moved_ marks where the two screens differ, and older_ is valid
  // only there. stale_ marks the other blocks in which grey_ may be out of date.
  std::vector<std::uint64_t> moved_, stale_;
};

// Luma by ITU-R BT.601, correctly rounded, from pixels of `channels` bytes that begin with R, G, B.
void rgb_to_grey(const std::uint8_t* pixels, std::size_t count, int channels, std::uint8_t* out);

}  // namespace rainbowx
