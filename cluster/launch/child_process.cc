#include "cluster/launch/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr std::chrono::seconds kTimeToEnd{3};
constexpr std::chrono::milliseconds kWaitInterval{2};

// Runs between fork and exec, where only async-signal-safe calls are allowed.
// If exec fails, its errno goes to `error_pipe`.
[[noreturn]] void BecomeChild(char* const* arguments, char* const* environment,
                              pid_t parent, int end_signal, int output,
                              int errors, int error_pipe) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  prctl(PR_SET_PDEATHSIG, end_signal);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  setpgid(0, 0);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(errors, STDERR_FILENO);
  execvpe(arguments[0], arguments, environment);
  const int error = errno;
  [[maybe_unused]] const ssize_t written =
      write(error_pipe, &error, sizeof(error));
  _exit(EXIT_FAILURE);
}

// A file in memory. Unlike a pipe, it never makes its writer wait.
struct Capture {
  Capture() = default;
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() { close(file); }

  std::string Text() const {
    std::string text(std::max<off_t>(lseek(file, 0, SEEK_END), 0), '\0');
    text.resize(std::max<ssize_t>(pread(file, text.data(), text.size(), 0), 0));
    return text;
  }

  const int file = memfd_create("output", MFD_CLOEXEC);
};

}  // namespace

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    const std::vector<std::string>& command, int end_signal, int output,
    int errors, absl::Span<const absl::string_view> withheld) {
  const auto failure = [&](int error) {
    return Unavailable("cannot start ", command[0], ": ", std::strerror(error));
  };
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i)
    arguments[i] = const_cast<char*>(command[i].c_str());
  std::vector<char*> environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::ranges::none_of(withheld, [&](absl::string_view start) {
          return absl::StartsWith(*entry, start);
        }))
      environment.push_back(*entry);
  }
  environment.push_back(nullptr);
  std::array<int, 2> error_pipe{};
  if (pipe2(error_pipe.data(), O_CLOEXEC) != 0) return failure(errno);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0)
    BecomeChild(arguments.data(), environment.data(), parent, end_signal,
                output, errors, error_pipe[1]);
  int error = errno;
  close(error_pipe[1]);
  std::unique_ptr<ChildProcess> child(
      pid > 0 ? new ChildProcess(pid, end_signal) : nullptr);
  const bool started =
      child != nullptr && read(error_pipe[0], &error, sizeof(error)) <= 0;
  close(error_pipe[0]);
  if (!started) return failure(error);
  return child;
}

void ChildProcess::End() {
  for (int number : {end_signal_, SIGKILL}) {
    if (Ending()) return;
    kill(pid_, number);
    WaitUntil(Clock::now() + kTimeToEnd);
  }
}

const std::optional<std::string>& ChildProcess::Ending() {
  if (ending_) return ending_;
  int status = 0;
  if (waitpid(pid_, &status, WNOHANG) != 0) {
    succeeded_ = status == 0;
    ending_ = WIFSIGNALED(status)
                  ? absl::StrCat("was ended by signal ", WTERMSIG(status))
                  : absl::StrCat("exited with status ", WEXITSTATUS(status));
  }
  return ending_;
}

bool ChildProcess::WaitUntil(Clock::time_point deadline) {
  while (!Ending() && Clock::now() < deadline)
    std::this_thread::sleep_for(kWaitInterval);
  return ending_.has_value();
}

absl::StatusOr<CommandOutput> RunCommand(
    const std::vector<std::string>& command, Clock::time_point deadline,
    absl::Span<const absl::string_view> withheld) {
  const Capture output;
  const Capture errors;
  if (output.file < 0 || errors.file < 0)
    return absl::ErrnoToStatus(errno, "cannot start " + command[0]);
  TROUPE_ASSIGN_OR_RETURN(const std::unique_ptr<ChildProcess> child,
                          ChildProcess::Start(command, SIGKILL, output.file,
                                              errors.file, withheld));
  if (!child->WaitUntil(deadline))
    return DeadlineExceeded("'", absl::StrJoin(command, " "),
                            "' did not end in time");
  CommandOutput result = {child->succeeded(), output.Text(), errors.Text()};
  if (result.errors.empty())
    result.errors = command[0] + " " + *child->Ending();
  return result;
}

void AwaitEnd(pid_t pid, Clock::time_point deadline) {
  pollfd ended = {static_cast<int>(syscall(SYS_pidfd_open, pid, 0)), POLLIN, 0};
  if (ended.fd < 0) return;
  while (Clock::now() < deadline &&
         poll(&ended, 1, kWaitInterval.count()) <= 0) {
  }
  close(ended.fd);
}

absl::StatusOr<std::string> OwnProgram() {
  std::error_code error;
  const std::filesystem::path path =
      std::filesystem::read_symlink("/proc/self/exe", error);
  if (error)
    return Unavailable("cannot find this program's path: ", error.message());
  return path.string();
}

}  // namespace troupe
