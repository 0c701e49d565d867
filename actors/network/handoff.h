#ifndef TROUPE_ACTORS_NETWORK_HANDOFF_H_
#define TROUPE_ACTORS_NETWORK_HANDOFF_H_

#include <atomic>

namespace troupe {

// Orders a CAF message's handler after its sending, and after the actor's
// earlier handlers. CAF does so too, but inside its library, where
// ThreadSanitizer cannot see it.
class Handoff {
 public:
  void BeforeSending() { count_.fetch_add(1, std::memory_order_release); }

  template <typename Handler>
  void Handle(const Handler& handler) {
    count_.load(std::memory_order_acquire);
    handler();
    count_.fetch_add(1, std::memory_order_release);
  }

 private:
  std::atomic<unsigned> count_{0};
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_NETWORK_HANDOFF_H_
