#pragma once

#include <sstream>
#include <stdexcept>

namespace rainbowx {

// Throws an `Error` whose message is the parts, streamed one after another.
template <typename Error = std::invalid_argument, typename... Parts>
[[noreturn, gnu::noinline, gnu::cold]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(message.str());
}

template <typename Error = std::invalid_argument, typename... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]] {
    fail<Error>(parts...);
  }
}

// NaN is in no range.
template <typename T>
void require_range(const char* name, T value, std::type_identity_t<T> low,
                   std::type_identity_t<T> high) {
  require(value >= low && value <= high, name, " is ", value, "; expected ", low, " to ", high);
}

inline void require_size(const char* name, std::size_t size, std::size_t expected) {
  require(size == expected, name, " has size ", size, "; expected ", expected);
}

}  // namespace rainbowx
