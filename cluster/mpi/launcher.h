// What the environment says of the launcher that started this process.
#ifndef TROUPE_CLUSTER_MPI_LAUNCHER_H_
#define TROUPE_CLUSTER_MPI_LAUNCHER_H_

namespace troupe {

struct Launcher {
  enum class Kind { kNone, kOpenMpi, kHydra, kPmi, kPmix, kSrunWithoutPmi };

  // The innermost, as when mpirun starts its daemons by srun.
  static Launcher OfThisProcess();

  Kind kind = Kind::kNone;
  const char* name = "";
  int processes = 1;  // That it started, if it says.
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_MPI_LAUNCHER_H_
