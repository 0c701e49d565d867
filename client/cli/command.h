// What the commands of the `troupe` program share. CLI11 takes long to compile,
// so only command.cc sees it.
#ifndef TROUPE_CLIENT_CLI_COMMAND_H_
#define TROUPE_CLIENT_CLI_COMMAND_H_

#include <json/value.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cluster/cluster_options.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}  // namespace CLI

namespace troupe {

// The flags that every command takes.
struct CommonFlags {
  ClusterOptions cluster;
  bool json = false;
};

// Declares one command's flags. Their variables must outlive the CommandLine.
class Command {
 public:
  explicit Command(CLI::App& app) : app_(app) {}

  // `name` is "--flag" or "-f,--flag", or "NAME" for a positional argument,
  // which is required unless it is a std::optional. T is bool, int, int64_t,
  // double or std::string, an optional int or string, or a vector of strings,
  // for a flag that may be repeated.
  template <typename T>
  Command& Flag(const std::string& name, T& value, const std::string& help);

  // A number of bytes, which may have a unit, as in "512MiB".
  Command& Size(const std::string& name, int64_t& value,
                const std::string& help);

 private:
  CLI::App& app_;
};

class CommandLine {
 public:
  CommandLine();
  ~CommandLine();

  Command Add(const std::string& name, const std::string& summary,
              const std::string& example,
              std::function<absl::Status(const CommonFlags&)> run);

  // Runs the command that the arguments name, and returns the exit status.
  int Run(int argc, char** argv);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// One object on standard output.
void PrintJson(const Json::Value& value);

// Rows as aligned columns on standard output.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// "12 B", "3.4 MiB".
std::string ByteCount(int64_t bytes);

// Each of these is in the file of its name.
void AddModelCommands(CommandLine& command_line);
void AddTrainCommand(CommandLine& command_line);
void AddClusterCommands(CommandLine& command_line);
void AddJobCommands(CommandLine& command_line);
void AddStandingCommands(CommandLine& command_line);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_COMMAND_H_
