// The two programs, `troupe` and `troupe-serve`, have the same commands. Only
// the second links the servers, whose libraries would slow every start.
#ifndef TROUPE_CLIENT_CLI_PROGRAM_H_
#define TROUPE_CLIENT_CLI_PROGRAM_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/serve/dashboard/dashboard.h"
#include "client/serve/server_options.h"
#include "runtime/core/cancellation.h"

namespace troupe {

// The entries to client/serve.
struct Servers {
  absl::Status (*serve_models)(const ServerOptions&, CancellationToken& stop);
  decltype(OpenDashboard)* open_dashboard;
};

// This process's program and arguments.
class CliProgram {
 public:
  // All must outlive it. `servers` is null in `troupe`.
  CliProgram(int argc, char** argv, const Servers* servers)
      : arguments_(argv, argc), servers_(servers) {}

  // Runs the command that the arguments name, and returns the exit status.
  int Run() const;

  // In `troupe`, this turns the process into `troupe-serve`, which starts the
  // command again. So call it before anything else is done.
  absl::StatusOr<const Servers*> NeedServers() const;

  // The path of `troupe`, in either program.
  absl::StatusOr<std::string> PlainPath() const;

 private:
  const absl::Span<char*> arguments_;
  const Servers* const servers_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_PROGRAM_H_
