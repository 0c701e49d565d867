#ifndef TROUPE_ACTORS_HANDOFF_H_
#define TROUPE_ACTORS_HANDOFF_H_

#include <atomic>

namespace troupe {

// Orders the sending of a CAF message before its handling. CAF does so too, but
// inside its library, where ThreadSanitizer cannot see it.
class Handoff {
 public:
  void BeforeSending() { count_.fetch_add(1, std::memory_order_release); }
  void BeforeHandling() const { count_.load(std::memory_order_acquire); }

 private:
  std::atomic<unsigned> count_{0};
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_HANDOFF_H_
