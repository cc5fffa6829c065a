#include "rainbowx/fork_safe_mutex.h"

#include <pthread.h>

namespace rainbowx {
namespace {

struct Registry {
  std::mutex mutex;
  std::list<std::mutex*> newest_first;
};

Registry& registry();

void lock_all() {
  registry().mutex.lock();
  for (std::mutex* mutex : registry().newest_first) mutex->lock();
}

void unlock_all() {
  for (std::mutex* mutex : registry().newest_first) mutex->unlock();
  registry().mutex.unlock();
}

// It is never destroyed, since a mutex may outlive any static object.
Registry& registry() {
  static Registry* const only = [] {
    pthread_atfork(lock_all, unlock_all, unlock_all);
    return new Registry;
  }();
  return *only;
}

}  // namespace

ForkSafeMutex::ForkSafeMutex() {
  auto& [mutex, newest_first] = registry();
  const std::lock_guard lock(mutex);
  entry_ = newest_first.insert(newest_first.begin(), this);
}

ForkSafeMutex::~ForkSafeMutex() {
  auto& [mutex, newest_first] = registry();
  const std::lock_guard lock(mutex);
  newest_first.erase(entry_);
}

}  // namespace rainbowx
