// Declaring and parsing the commands of the `troupe` program. CLI11 takes long
// to compile, so only command.cc sees it.
#ifndef TROUPE_CLIENT_CLI_COMMAND_H_
#define TROUPE_CLIENT_CLI_COMMAND_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cluster/launch/cluster_options.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}  // namespace CLI

namespace troupe {

class CliProgram;

// The flags that every command takes.
struct CommonFlags {
  bool NamesCluster() const;  // By --cluster or TROUPE_CLUSTER.

  ClusterOptions cluster;
  bool json = false;
};

// Declares one command's flags. Their variables must outlive the CommandLine.
// Only the main thread uses it.
class Command {
 public:
  // With a null `app`, it declares nothing.
  Command(CLI::App* app, CommonFlags& common) : app_(app), common_(common) {}

  // False if the arguments name another command.
  bool is_chosen() const { return app_ != nullptr; }

  // `name` is "--flag" or "-f,--flag", or "NAME" for a positional argument,
  // which is required unless it is a std::optional. T is bool, int, int64_t
  // or std::string, an optional int or string, or a vector of strings,
  // for a flag that may be repeated.
  template <typename T>
  Command& Flag(const std::string& name, T& value, const std::string& help);

  // A number of bytes, which may have a unit, as in "512MiB".
  Command& Size(const std::string& name, int64_t& value,
                const std::string& help);

  // A time in seconds, which may have a fraction.
  Command& Seconds(const std::string& name, std::chrono::nanoseconds& value,
                   const std::string& help);

  // The help lists the flags added next under `title`, or with none hides them.
  Command& Group(const std::string& title);

  // --split and --device, and for a command that may start workers itself,
  // --memory-limit.
  Command& Split();
  Command& Device();
  Command& MemoryLimit();

 private:
  CLI::App* app_;
  CommonFlags& common_;
};

// The program's commands. The main thread adds them all, and then calls Run
// once.
class CommandLine {
 public:
  // The arguments must outlive it.
  CommandLine(int argc, char** argv);
  ~CommandLine();

  // `troupe --help` lists the commands added next under `title`.
  void StartGroup(const std::string& title);

  Command Add(const std::string& name, const std::string& summary,
              const std::string& example,
              std::function<absl::Status(const CommonFlags&)> run);

  // Runs the command that the arguments name, and returns the exit status.
  int Run();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

void AddModelCommands(CommandLine& command_line);
void AddTrainCommand(CommandLine& command_line);
void AddPredictCommand(CommandLine& command_line);
void AddServeCommand(CommandLine& command_line, const CliProgram& program);
void AddStandingCommands(CommandLine& command_line, const CliProgram& program);
void AddClusterCommands(CommandLine& command_line);
void AddDoctorCommand(CommandLine& command_line, const CliProgram& program);
void AddPublishCommand(CommandLine& command_line);
void AddJobCommands(CommandLine& command_line);
void AddBatchScriptCommands(CommandLine& command_line);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_COMMAND_H_
