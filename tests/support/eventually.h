#ifndef TROUPE_TESTS_SUPPORT_EVENTUALLY_H_
#define TROUPE_TESTS_SUPPORT_EVENTUALLY_H_

#include <chrono>
#include <thread>

namespace troupe {

// Whether the condition comes to hold, given ample time.
template <typename Condition>
bool Eventually(const Condition& holds) {
  for (int tries = 0; tries < 30'000; ++tries) {
    if (holds()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

}  // namespace troupe

#endif  // TROUPE_TESTS_SUPPORT_EVENTUALLY_H_
