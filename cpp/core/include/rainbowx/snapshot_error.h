#pragma once

#include <stdexcept>

namespace rainbowx {

// A file is damaged, of another version, or no saved replay at all. The message names it.
class SnapshotError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace rainbowx
