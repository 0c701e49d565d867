#ifndef TROUPE_CLIENT_CLI_PROGRESS_BAR_H_
#define TROUPE_CLIENT_CLI_PROGRESS_BAR_H_

#include <string>

#include "cluster/training/job_progress.h"
#include "runtime/core/cancellation.h"

namespace troupe {

// A job's progress on standard error: one line that is redrawn on a terminal,
// and elsewhere a plain line now and then. Calls may come from any thread, but
// must not overlap.
class ProgressBar {
 public:
  ProgressBar();
  ~ProgressBar();  // Leaves the cursor on a new line.

  void Update(const JobProgress& progress);
  void Log(const std::string& line);  // Above the bar.

 private:
  const bool is_terminal_;
  std::string bar_;  // What is on the terminal's last line.
  Clock::time_point next_plain_line_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_PROGRESS_BAR_H_
