#include "client/cli/program.h"

int main(int argc, char** argv) {
  return troupe::CliProgram(argc, argv, /*servers=*/nullptr).Run();
}
