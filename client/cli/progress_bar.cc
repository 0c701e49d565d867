#include "client/cli/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"

namespace troupe {
namespace {

constexpr auto kPlainLineInterval = std::chrono::seconds(2);
constexpr char kClearLine[] = "\r\x1b[K";

int TerminalColumns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0
             ? size.ws_col
             : 80;
}

}  // namespace

ProgressBar::ProgressBar() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (!bar_.empty()) std::cerr << "\n";
}

void ProgressBar::Update(const JobProgress& progress) {
  const std::string text = ProgressText(progress);
  if (!is_terminal_) {
    if (Clock::now() < next_plain_line_ &&
        progress.steps < progress.total_steps)
      return;
    next_plain_line_ = Clock::now() + kPlainLineInterval;
    std::cerr << text + "\n";
    return;
  }
  // A line that wrapped could not be redrawn.
  const int columns = TerminalColumns() - 1;
  const int width =
      std::clamp(columns - static_cast<int>(text.size()) - 3, 0, 20);
  const auto filled = static_cast<int>(
      width * std::min(1.0, static_cast<double>(progress.steps) /
                                static_cast<double>(std::max<int64_t>(
                                    progress.total_steps, 1))));
  bar_ = absl::StrCat("[", std::string(filled, '#'),
                      std::string(width - filled, '.'), "] ", text)
             .substr(0, columns);
  std::cerr << kClearLine + bar_;
}

void ProgressBar::Log(const std::string& line) {
  std::cerr << absl::StrCat(bar_.empty() ? "" : kClearLine, line, "\n", bar_);
}

}  // namespace troupe
