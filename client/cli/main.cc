#include "client/cli/command.h"

int main(int argc, char** argv) {
  troupe::CommandLine command_line(argc, argv);
  command_line.StartGroup("Models");
  troupe::AddModelCommands(command_line);
  troupe::AddTrainCommand(command_line);
  troupe::AddPredictCommand(command_line);
  command_line.StartGroup("Standing clusters");
  troupe::AddStandingCommands(command_line);
  troupe::AddClusterCommands(command_line);
  command_line.StartGroup("Jobs");
  troupe::AddJobCommands(command_line);
  command_line.StartGroup("Inside a job's batch script");
  troupe::AddBatchScriptCommands(command_line);
  return command_line.Run();
}
