// The AVX2 kernels of preprocess.cpp. Call them only if use_avx2().
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "rainbowx/preprocess.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace rainbowx::preprocess_avx2 {

// Sums of columns are held in 16 signed bits, and the division is done in single precision.
inline constexpr std::uint32_t kMaxRowTotal = 128;
inline constexpr std::uint32_t kMaxTotal = 8192;
inline constexpr int kMinWidth = 16;
inline constexpr int kMaxWidth = 2048;

#ifdef __x86_64__

#define RAINBOWX_TARGET __attribute__((target("avx2")))

RAINBOWX_TARGET inline __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

RAINBOWX_TARGET inline __m128i load_half(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

RAINBOWX_TARGET inline __m256i load_twice(const void* from) {
  return _mm256_broadcastsi128_si256(load_half(from));
}

// Index i is known if bit (i >> 4) & 7 of known_bits[(i >> 7) * 16 + (i & 15)] is set.
// Needs count >= 32.
RAINBOWX_TARGET inline bool covers(const std::uint8_t* known_bits, const std::uint8_t* indices,
                                   std::size_t count) {
  const __m256i low = load_twice(known_bits), high = load_twice(known_bits + 16);
  const __m256i bits = _mm256_set1_epi64x(0x8040201008040201);
  __m256i missing = _mm256_setzero_si256();
  for (std::size_t i = 0; i < count; i += 32) {
    const __m256i index = load(indices + std::min(i, count - 32));
    // A shuffle gives zero where the top bit is set, so each table sees only its half.
    const __m256i flipped = _mm256_xor_si256(index, _mm256_set1_epi8(-128));
    const __m256i known =
        _mm256_or_si256(_mm256_shuffle_epi8(low, index), _mm256_shuffle_epi8(high, flipped));
    const __m256i hue = _mm256_and_si256(_mm256_srli_epi16(index, 4), _mm256_set1_epi8(7));
    missing = _mm256_or_si256(missing, _mm256_andnot_si256(known, _mm256_shuffle_epi8(bits, hue)));
  }
  return _mm256_testz_si256(missing, missing);
}

// Looks up 32 positions below 128. steps[p] is table[p] ^ table[p - 16], so the XOR of the blocks
// up to the one that holds p gives table[p]. Later blocks see a negative position and give zero.
RAINBOWX_TARGET inline __m256i look_up_half(const std::uint8_t* steps, __m256i position) {
  __m256i grey = _mm256_setzero_si256();
  for (int block = 0; block < 8; ++block) {
    grey = _mm256_xor_si256(grey, _mm256_shuffle_epi8(load_twice(steps + 16 * block), position));
    position = _mm256_sub_epi8(position, _mm256_set1_epi8(16));
  }
  return grey;
}

// grey_steps holds the even indices, then the odd ones, which few screens have.
RAINBOWX_TARGET inline __m256i look_up(const std::uint8_t* grey_steps, __m256i index) {
  const __m256i position = _mm256_and_si256(_mm256_srli_epi16(index, 1), _mm256_set1_epi8(127));
  const __m256i even = look_up_half(grey_steps, position);
  const __m256i odd = _mm256_slli_epi16(index, 7);
  if (_mm256_movemask_epi8(odd) == 0) return even;
  return _mm256_blendv_epi8(even, look_up_half(grey_steps + 128, position), odd);
}

// Needs count >= 32.
RAINBOWX_TARGET inline void brightest(const std::uint8_t* grey_steps, const std::uint8_t* first,
                                      const std::uint8_t* second, std::size_t count,
                                      std::uint8_t* out) {
  for (std::size_t i = 0; i < count; i += 32) {
    const std::size_t at = std::min(i, count - 32);
    const __m256i a = load(first + at), b = load(second + at);
    __m256i grey = look_up(grey_steps, a);
    if (_mm256_movemask_epi8(_mm256_cmpeq_epi8(a, b)) != -1) {
      grey = _mm256_max_epu8(grey, look_up(grey_steps, b));
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at), grey);
  }
}

// A bit for each of up to 64 blocks of 32 bytes, set where the two differ.
RAINBOWX_TARGET inline std::uint64_t differing_blocks(const std::uint8_t* a, const std::uint8_t* b,
                                                      int count) {
  std::uint64_t differing = 0;
  int block = 0;
  // Eight at a time: packing the comparisons leaves one 32-bit lane for each block.
  for (; block + 8 <= count; block += 8, a += 256, b += 256) {
    __m256i equal[8];
    for (int i = 0; i < 8; ++i) equal[i] = _mm256_cmpeq_epi32(load(a + 32 * i), load(b + 32 * i));
    for (int i = 0; i < 4; ++i) equal[i] = _mm256_packs_epi32(equal[2 * i], equal[2 * i + 1]);
    const __m256i low = _mm256_packs_epi16(equal[0], equal[1]);
    const __m256i high = _mm256_packs_epi16(equal[2], equal[3]);
    const __m256i both = _mm256_and_si256(_mm256_permute2x128_si256(low, high, 0x20),
                                          _mm256_permute2x128_si256(low, high, 0x31));
    const __m256i whole = _mm256_cmpeq_epi32(both, _mm256_set1_epi32(-1));
    differing |= std::uint64_t(_mm256_movemask_ps(_mm256_castsi256_ps(whole)) ^ 255) << block;
  }
  for (; block < count; ++block, a += 32, b += 32) {
    const int equal = _mm256_movemask_epi8(_mm256_cmpeq_epi8(load(a), load(b)));
    differing |= std::uint64_t{equal != -1} << block;
  }
  return differing;
}

// kRowTaps and kPairs stand in for row_taps and pairs, unless they are 0.
template <int kRowTaps, int kPairs>
RAINBOWX_TARGET void resize_row(const std::uint8_t* rows, const std::uint16_t* row_weights,
                                int row_taps, int width, const Resizer::TapPair* plan, int pairs,
                                std::uint32_t total, int out_width, std::uint8_t* out) {
  if constexpr (kRowTaps != 0) row_taps = kRowTaps;
  if constexpr (kPairs != 0) pairs = kPairs;
  // What lies past the width is read, but only ever with a weight of zero.
  alignas(32) std::int16_t sums[kMaxWidth + 16];
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(sums + width), _mm256_setzero_si256());
  for (int x = 0; x < width; x += 16) {
    const int at = std::min(x, width - 16);
    __m256i sum = _mm256_setzero_si256();
    for (int tap = 0; tap < row_taps; ++tap) {
      const __m256i pixels = _mm256_cvtepu8_epi16(load_half(rows + tap * width + at));
      sum = _mm256_add_epi16(sum, _mm256_mullo_epi16(pixels, _mm256_set1_epi16(row_weights[tap])));
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(sums + at), sum);
  }

  // The extra half keeps every quotient 0.5 / total from a whole number, beyond a float's error.
  const __m256 bias = _mm256_set1_ps(static_cast<float>(total / 2) + 0.5f);
  const __m256 scale = _mm256_set1_ps(1.0f / static_cast<float>(total));
  const bool narrow = width <= 2 * out_width;  // Four pairs then lie within eight sums.
  for (int x = 0; x < out_width; x += 8) {
    __m256i sum = _mm256_setzero_si256();
    for (int pair = 0; pair < pairs; ++pair, ++plan) {
      const __m256i inputs =
          narrow
              ? _mm256_shuffle_epi8(_mm256_set_m128i(load_half(sums + plan->offsets[4]),
                                                     load_half(sums + plan->offsets[0])),
                                    load(plan->shuffle))
              : _mm256_i32gather_epi32(reinterpret_cast<const int*>(sums), load(plan->offsets), 2);
      sum = _mm256_add_epi32(sum, _mm256_madd_epi16(inputs, load(plan->weights)));
    }
    const __m256i mean =
        _mm256_cvttps_epi32(_mm256_mul_ps(_mm256_add_ps(_mm256_cvtepi32_ps(sum), bias), scale));
    const __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128(mean), _mm256_extracti128_si256(mean, 1));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(out + std::min(x, out_width - 8)),
                     _mm_packus_epi16(words, words));
  }
}

#undef RAINBOWX_TARGET

#endif

}  // namespace rainbowx::preprocess_avx2
