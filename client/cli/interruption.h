#ifndef TROUPE_CLIENT_CLI_INTERRUPTION_H_
#define TROUPE_CLIENT_CLI_INTERRUPTION_H_

#include <atomic>
#include <thread>

#include "runtime/core/cancellation.h"

namespace troupe {

// Turns Ctrl-C, SIGTERM and SIGUSR1, by which schedulers warn of a time limit,
// into a cancellation. A second Ctrl-C or SIGTERM ends the process. Make it
// before any other thread, since threads inherit the blocking of these signals.
// So do child processes, unless it is undone.
class Interruption {
 public:
  // A scheduler repeats itself before it kills, so none of its signals ends the
  // process.
  enum class From { kUser, kScheduler };

  explicit Interruption(From from = From::kUser);
  ~Interruption();

  CancellationToken& token() { return token_; }

 private:
  CancellationToken token_;
  std::atomic<bool> finished_{false};
  std::thread watcher_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_INTERRUPTION_H_
