#pragma once

#include <list>
#include <mutex>

namespace rainbowx {

// A mutex that no forked process inherits locked. A child has only the thread that forked, so it
// would wait for ever for a lock that another thread held. Instead, fork() waits for the lock.
//
// Code that holds two of them must lock the newer one first, as fork() does. It must not make or
// destroy one while it holds another.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();

 private:
  std::list<std::mutex*>::iterator entry_;
};

}  // namespace rainbowx
