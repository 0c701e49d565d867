#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/cli/doctor/finding.h"
#include "cluster/launch/child_process.h"
#include "cluster/mpi/load_mpi.h"
#include "cluster/slurm/slurm.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

// All that it prints, on one line. UNAVAILABLE if it is not installed.
absl::StatusOr<std::string> WordsOfCommand(
    const std::vector<std::string>& command) {
  constexpr std::chrono::seconds kTimeToAnswer{20};
  TROUPE_ASSIGN_OR_RETURN(const CommandOutput output,
                          RunCommand(command, Clock::now() + kTimeToAnswer));
  std::string words = output.succeeded && !output.text.empty()
                          ? output.text
                          : output.errors + output.text;
  std::ranges::replace_if(words, absl::ascii_isspace, ' ');
  absl::RemoveExtraAsciiWhitespace(&words);
  if (output.succeeded) return words;
  return FailedPrecondition(words);
}

Finding ExamineSlurmsMpi() {
  const std::string type = SlurmMpiType();
  const absl::StatusOr<std::string> offered =
      WordsOfCommand({"srun", "--mpi=list"});
  if (type == "none")
    return {"Slurm's MPI", "none, so only jobs of one worker can run"};
  if (!offered.ok())
    return {"Slurm's MPI", std::string(offered.status().message()), "", true};
  if (absl::StrContains(*offered, type))
    return {"Slurm's MPI", "jobs use srun --mpi=" + type};
  return {
      "Slurm's MPI",
      absl::StrCat("jobs use srun --mpi=", type, ", but srun says: ", *offered),
      "Set SLURM_MPI_TYPE to one that your MPI supports, or load an MPI that "
      "suits one.",
      true};
}

}  // namespace

bool ExamineMpi(Findings& findings) {
  const absl::StatusOr<LoadedMpi> mpi = LoadMpi();
  if (!mpi.ok()) {
    findings.push_back(
        {"MPI", "not available",
         absl::StrCat("Only for mpi:// and Slurm jobs of several workers: ",
                      mpi.status().message())});
    return false;
  }
  findings.push_back({"MPI", mpi->Description()});
  const absl::StatusOr<std::string> version =
      WordsOfCommand({"mpirun", "--version"});
  if (!version.ok()) {
    findings.push_back({"mpirun", std::string(version.status().message()),
                        "Put it on the PATH, or start ranks with srun."});
    return false;
  }
  // It goes on for many lines.
  const size_t number = version->find_first_of("0123456789");
  findings.push_back(
      {"mpirun", version->substr(0, version->find(' ', number))});
  return true;
}

void ExamineSlurm(bool is_needed, Findings& findings) {
  const absl::StatusOr<std::string> partitions =
      WordsOfCommand({"sinfo", "--noheader", "--format=%P"});
  if (absl::IsUnavailable(partitions.status())) {
    findings.push_back({"Slurm", "its commands are not on the PATH",
                        is_needed ? "Load your site's Slurm module, or log in "
                                    "to a node that can submit jobs."
                                  : "",
                        is_needed});
    return;
  }
  if (!partitions.ok()) {
    findings.push_back({"Slurm", "its commands are there, but do not work",
                        "For slurm://, run 'sinfo' to see why, and check "
                        "SLURM_CONF or ask the cluster's administrators.",
                        is_needed});
    return;
  }
  findings.push_back(
      {"Slurm",
       absl::StrCat(WordsOfCommand({"sinfo", "--version"}).value_or("slurm"),
                    ", with the partitions ", *partitions)});
  findings.push_back(ExamineSlurmsMpi());
  const absl::StatusOr<std::string> folder = SlurmStateFolder();
  if (!folder.ok()) {
    findings.push_back({"Slurm jobs", "have no folder",
                        std::string(folder.status().message()), true});
    return;
  }
  const bool is_local = absl::StartsWith(*folder, "/tmp/") ||
                        absl::StartsWith(*folder, "/var/tmp/") ||
                        absl::StartsWith(*folder, "/dev/shm/");
  findings.push_back({"Slurm jobs", "are kept in " + *folder,
                      is_local
                          ? "Every node must see that folder. If they do not, "
                            "set TROUPE_SLURM_STATE to one that they share."
                          : ""});
}

}  // namespace troupe
