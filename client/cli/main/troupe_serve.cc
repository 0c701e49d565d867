#include <cstdlib>

#include <string>
#include <vector>

#include "client/cli/program.h"
#include "client/serve/server.h"

int main(int argc, char** argv) {
  // Any stranger's failed handshake would otherwise write a line.
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  const troupe::Servers servers = {.serve_models = troupe::ServeModels,
                                   .open_dashboard = troupe::OpenDashboard};
  // With flags alone it serves, so that it can stand in for
  // tensorflow_model_server.
  std::vector<char*> arguments(argv, argv + argc);
  std::string command = "serve";
  if (argc == 1 || (argv[1][0] == '-' && std::string(argv[1]) != "--version"))
    arguments.insert(arguments.begin() + 1, command.data());
  return troupe::CliProgram(static_cast<int>(arguments.size()),
                            arguments.data(), &servers)
      .Run();
}
