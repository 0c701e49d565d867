#include "client/cli/command.h"

int main(int argc, char** argv) {
  troupe::CommandLine command_line;
  troupe::AddModelCommands(command_line);
  troupe::AddTrainCommand(command_line);
  troupe::AddStandingCommands(command_line);
  troupe::AddClusterCommands(command_line);
  troupe::AddJobCommands(command_line);
  return command_line.Run(argc, argv);
}
