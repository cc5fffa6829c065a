#include "gather.h"

#include <algorithm>
#include <system_error>
#include <thread>
#include <vector>

namespace rainbowx {
namespace {

// Below this, starting a thread costs more than it saves.
constexpr std::size_t kBytesPerThread = 3 << 20;

void decode_range(std::span<const FrameOrder> orders, std::size_t frame_bytes) {
  for (const auto& order : orders) decode(order.frame, frame_bytes, order.destination);
}

}  // namespace

void decode_all(std::span<const FrameOrder> orders, std::size_t frame_bytes, std::int64_t threads) {
  std::size_t parts = std::min<std::size_t>(orders.size() * frame_bytes / kBytesPerThread, threads);
  std::vector<std::thread> helpers;
  try {
    for (; parts > 1; --parts) {
      const std::size_t count = orders.size() / parts;
      helpers.emplace_back(decode_range, orders.last(count), frame_bytes);
      orders = orders.first(orders.size() - count);
    }
  } catch (const std::exception&) {
    // The system has no thread to spare, so this one does the rest.
  }
  decode_range(orders, frame_bytes);
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace rainbowx
