// The one choice between AVX2 and portable code, for the replay, preprocessing and the kernels.
#pragma once

namespace rainbowx {

// True if the processor has AVX2, FMA and BMI2, unless the environment variable
// RAINBOWX_VECTOR_PATH is "portable". The first call fixes the answer for the process. Throws
// std::invalid_argument if the variable names no path that this processor can take.
bool use_avx2();

inline const char* vector_path() { return use_avx2() ? "avx2" : "portable"; }

}  // namespace rainbowx
