// An MPI program that lends Troupe its communicators, fit and unfit. It needs
// two ranks, and fails at the first thing that is not as it should be.
#include <mpi.h>

#include <iostream>

#include "runtime/core/status.h"
#include "tests/support/graph_text.h"
#include "troupe/session.h"

namespace troupe {
namespace {

constexpr int64_t kMemoryLimit = 1 << 20;

absl::StatusOr<Cluster> ConnectOn(MPI_Comm communicator) {
  return Cluster::Connect({.cluster = "mpi://",
                           .memory_limit = kMemoryLimit,
                           .mpi_communicator = &communicator});
}

absl::Status ExpectRefusal(MPI_Comm communicator) {
  const absl::Status status = ConnectOn(communicator).status();
  if (!absl::IsInvalidArgument(status))
    return Internal("expected a refusal, but got ", status.ToString());
  std::cout << status.message() << "\n";
  return absl::OkStatus();
}

absl::Status UseOnce(MPI_Comm communicator) {
  TROUPE_ASSIGN_OR_RETURN(const Cluster cluster, ConnectOn(communicator));
  if (!cluster.is_client()) return cluster.Serve();
  TROUPE_ASSIGN_OR_RETURN(
      const auto session,
      Session::Create(GraphBytes("x = Placeholder() dtype=float32 @/task:1;"
                                 "y = Neg(x) @/task:1"),
                      {.on = cluster}));
  // Too large, sent unasked and then only offered; and then within the limit.
  for (const int64_t size :
       {kMemoryLimit, 5 * kMemoryLimit, kMemoryLimit / 16}) {
    std::vector<Tensor> results;
    const absl::Status status =
        session->Run({{"x", Tensor::Vector(std::vector<float>(size, 2))}},
                     {"y"}, {}, &results);
    if (size >= kMemoryLimit
            ? !absl::IsResourceExhausted(status)
            : !status.ok() || results[0].flat<float>().back() != -2)
      return Internal("a feed of ", size,
                      " floats went wrong: ", status.ToString());
  }
  return absl::OkStatus();
}

absl::Status Run() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm between = MPI_COMM_NULL;
  MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &between);
  TROUPE_RETURN_IF_ERROR(ExpectRefusal(between));
  TROUPE_RETURN_IF_ERROR(ExpectRefusal(MPI_COMM_NULL));
  // MPI gives each cluster's communicators the numbers of the last one's.
  for (int round = 0; round < 10; ++round)
    TROUPE_RETURN_IF_ERROR(UseOnce(MPI_COMM_WORLD));
  return absl::OkStatus();
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  if (const absl::Status status = troupe::Run(); !status.ok()) {
    std::cerr << status << "\n";
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  }
  MPI_Finalize();
}
