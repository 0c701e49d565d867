#ifndef TROUPE_CLUSTER_LAUNCH_CHILD_PROCESS_H_
#define TROUPE_CLUSTER_LAUNCH_CHILD_PROCESS_H_

#include <sys/types.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "runtime/core/cancellation.h"

namespace troupe {

// A process that does not outlive the thread that started it. It reads nothing,
// and does not get the terminal's Ctrl-C.
class ChildProcess {
 public:
  // Looks for `command[0]` on the PATH. `end_signal` is what ends the child.
  // It gets no environment variable whose name starts with one of `withheld`.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(
      const std::vector<std::string>& command, int end_signal,
      int output = STDERR_FILENO, int errors = STDERR_FILENO,
      absl::Span<const absl::string_view> withheld = {});

  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  ~ChildProcess() { End(); }

  // Sends the end signal, and SIGKILL if that does not do it soon.
  void End();

  // If it has ended, how: "exited with status 1".
  const std::optional<std::string>& Ending();

  bool succeeded() const { return succeeded_; }  // Once it has ended.

  // Returns whether it has ended by `deadline`.
  bool WaitUntil(Clock::time_point deadline);

 private:
  ChildProcess(pid_t pid, int end_signal)
      : pid_(pid), end_signal_(end_signal) {}

  const pid_t pid_;
  const int end_signal_;
  std::optional<std::string> ending_;
  bool succeeded_ = false;
};

struct CommandOutput {
  bool succeeded = false;
  std::string text;    // Its standard output.
  std::string errors;  // Its standard error, or else how it ended.
};

// Runs a command to its end, or kills it at `deadline`.
absl::StatusOr<CommandOutput> RunCommand(
    const std::vector<std::string>& command, Clock::time_point deadline,
    absl::Span<const absl::string_view> withheld = {});

// Waits until a process, which need not be a child, has ended or `deadline`
// passes.
void AwaitEnd(pid_t pid, Clock::time_point deadline);

// The path of the program that this process runs.
absl::StatusOr<std::string> OwnProgram();

}  // namespace troupe

#endif  // TROUPE_CLUSTER_LAUNCH_CHILD_PROCESS_H_
