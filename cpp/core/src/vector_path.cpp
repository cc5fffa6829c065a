#include "rainbowx/vector_path.h"

#include <cstdlib>
#include <string_view>

#include "require.h"

namespace rainbowx {
namespace {

bool processor_has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

bool choose_avx2() {
  const bool available = processor_has_avx2();
  const char* variable = std::getenv("RAINBOWX_VECTOR_PATH");
  const std::string_view path = variable ? variable : "";
  if (path.empty()) return available;
  require(path == "portable" || (path == "avx2" && available), "RAINBOWX_VECTOR_PATH is '", path,
          "'; expected ", available ? "'avx2' or 'portable'" : "'portable' on this processor");
  return path == "avx2";
}

}  // namespace

bool use_avx2() {
  static const bool chosen = choose_avx2();
  return chosen;
}

}  // namespace rainbowx
