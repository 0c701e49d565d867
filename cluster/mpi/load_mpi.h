// Choosing an MPI library, and loading it with Troupe's module for its family.
#ifndef TROUPE_CLUSTER_MPI_LOAD_MPI_H_
#define TROUPE_CLUSTER_MPI_LOAD_MPI_H_

#include <string>

#include "absl/status/statusor.h"
#include "cluster/mpi/mpi_module.h"

namespace troupe {

struct LoadedMpi {
  // "Open MPI v4.1.4 (/usr/lib/libmpi.so.40)".
  std::string Description() const;

  const MpiModule* module = nullptr;
  std::string path;
  const char* family = "";      // "Open MPI" or "MPICH".
  const char* slurm_type = "";  // What srun's --mpi should be.
};

// The library that the program already has, or else TROUPE_MPI_LIBRARY's, or
// else one that suits the launcher: first from the installation whose mpiexec
// is on the PATH, and then wherever the loader looks. It stays loaded, so later
// calls give the same. FAILED_PRECONDITION says what to install. Thread-safe.
absl::StatusOr<LoadedMpi> LoadMpi();

}  // namespace troupe

#endif  // TROUPE_CLUSTER_MPI_LOAD_MPI_H_
