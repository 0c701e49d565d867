#include "client/cli/program.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "client/cli/command.h"
#include "cluster/launch/child_process.h"
#include "runtime/core/status.h"
#include "runtime/io/file_system.h"

namespace troupe {

int CliProgram::Run() const {
  CommandLine command_line(static_cast<int>(arguments_.size()),
                           arguments_.data());
  command_line.StartGroup("Models");
  AddModelCommands(command_line);
  AddTrainCommand(command_line);
  AddPredictCommand(command_line);
  AddServeCommand(command_line, *this);
  command_line.StartGroup("Standing clusters");
  AddStandingCommands(command_line, *this);
  AddClusterCommands(command_line);
  command_line.StartGroup("Jobs");
  AddJobCommands(command_line);
  command_line.StartGroup("Setting up");
  AddDoctorCommand(command_line, *this);
  command_line.StartGroup("Inside a job's batch script");
  AddBatchScriptCommands(command_line);
  return command_line.Run();
}

absl::StatusOr<const Servers*> CliProgram::NeedServers() const {
  if (servers_ != nullptr) return servers_;
  TROUPE_ASSIGN_OR_RETURN(const std::string own, OwnProgram());
  const std::string path = ParentFolder(own) + "/troupe-serve";
  execv(path.c_str(), arguments_.data());
  return FailedPrecondition(
      "cannot start ", path, ": ", std::strerror(errno),
      "; it belongs beside troupe, so build or install Troupe again");
}

absl::StatusOr<std::string> CliProgram::PlainPath() const {
  TROUPE_ASSIGN_OR_RETURN(const std::string own, OwnProgram());
  return servers_ == nullptr ? own : ParentFolder(own) + "/troupe";
}

}  // namespace troupe
