#include "cluster/mpi/launcher.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/numbers.h"

namespace troupe {

Launcher Launcher::OfThisProcess() {
  struct Sign {
    const char* variable;
    const char* count_variable;
    Kind kind;
    const char* name;
  };
  constexpr const char* kTasks = "SLURM_STEP_NUM_TASKS";
  constexpr Sign kSigns[] = {
      {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", Kind::kOpenMpi,
       "Open MPI's mpirun"},
      {"MPI_LOCALNRANKS", "PMI_SIZE", Kind::kHydra, "MPICH's mpiexec"},
      {"PMI_SIZE", "PMI_SIZE", Kind::kPmi, "a launcher with PMI"},
      {"PMIX_RANK", kTasks, Kind::kPmix, "a launcher with PMIx"},
      {kTasks, kTasks, Kind::kSrunWithoutPmi, "srun without PMI"}};
  for (const Sign& sign : kSigns) {
    if (std::getenv(sign.variable) == nullptr) continue;
    int count = 1;
    const bool is_given = absl::SimpleAtoi(
        absl::NullSafeStringView(std::getenv(sign.count_variable)), &count);
    return {sign.kind, sign.name, is_given ? std::max(count, 1) : 1};
  }
  return {};
}

}  // namespace troupe
