#include "cluster/slurm/slurm_tools.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cluster/launch/child_process.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr std::chrono::minutes kCommandTimeout{2};

// The starts of variables that would change what the commands do.
constexpr absl::string_view kWithheld[] = {
    // Filters, which would hide a job or spare it.
    "SQUEUE_", "SCANCEL_", "SACCT_",
    // Options that cannot be passed through.
    "SBATCH_ARRAY_INX=", "SBATCH_CLUSTERS=", "SBATCH_ERROR=", "SBATCH_WAIT=",
    // The job's srun would take them for requests.
    "SLURM_CPU", "SLURM_MEM_", "SLURM_NTASKS", "SLURM_TRES_", "SRUN_CPUS_"};

// Inside an allocation, Slurm and the launchers describe it in variables that a
// new job's srun and MPI would take for their own. Each release of Slurm has
// more of them, so only those stay that are known to be the site's settings.
constexpr absl::string_view kOfAllocation[] = {"SLURM_",
                                               "SRUN_",
                                               "PMI_",
                                               "PMIX_",
                                               "OMPI_COMM_WORLD_",
                                               "MPI_LOCAL",
                                               "CUDA_VISIBLE_DEVICES="};
constexpr absl::string_view kOfSite[] = {
    "SLURM_CONF",         "SLURM_JWT=",          "SLURM_MPI_TYPE=",
    "SLURM_PMIX_DIRECT_", "SLURM_PMIX_TIMEOUT=", "SLURM_SACK_",
    "PMIX_MCA_"};

std::vector<absl::string_view> WithheldVariables() {
  std::vector<absl::string_view> withheld(std::begin(kWithheld),
                                          std::end(kWithheld));
  if (std::getenv("SLURM_JOB_ID") == nullptr) return withheld;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const auto starts = [&](absl::string_view start) {
      return absl::StartsWith(*entry, start);
    };
    if (std::ranges::any_of(kOfAllocation, starts) &&
        std::ranges::none_of(kOfSite, starts))
      withheld.emplace_back(*entry);
  }
  return withheld;
}

// Returns what the command printed. If it fails, the error has the `code`.
absl::StatusOr<std::string> RunSlurmCommand(
    const std::vector<std::string>& command,
    absl::StatusCode code = absl::StatusCode::kFailedPrecondition) {
  const absl::StatusOr<CommandOutput> output =
      RunCommand(command, Clock::now() + kCommandTimeout, WithheldVariables());
  if (absl::IsUnavailable(output.status())) {
    return Unavailable(output.status().message(),
                       "; slurm:// needs Slurm's commands on the PATH");
  }
  if (!output.ok()) return absl::Status(code, output.status().message());
  if (output->succeeded) return output->text;
  return absl::Status(
      code,
      absl::StrCat("Slurm: ", absl::StripAsciiWhitespace(output->errors)));
}

}  // namespace

absl::StatusOr<JobId> SubmitToSlurm(const std::string& script,
                                    const std::vector<std::string>& options) {
  std::vector<std::string> command = {"sbatch", "--parsable"};
  for (const std::string& option : options) command.push_back("--" + option);
  // An option that lacks its value must not take the script for it.
  command.insert(command.end(), {"--parsable", script});
  TROUPE_ASSIGN_OR_RETURN(const std::string answer, RunSlurmCommand(command));
  // A site's plug-ins may print lines of their own.
  for (absl::string_view line : absl::StrSplit(answer, '\n')) {
    if (JobId id = 0; absl::SimpleAtoi(line.substr(0, line.find(';')), &id))
      return id;
  }
  return Internal("sbatch gave no job id, but: ", answer);
}

absl::Status CancelInSlurm(JobId id) {
  return RunSlurmCommand({"scancel", absl::StrCat(id)}).status();
}

absl::Status RequeueInSlurm(JobId id, bool is_timed_out) {
  std::vector<std::string> command = {"scontrol", "requeue"};
  if (!is_timed_out) command.emplace_back("Incomplete");
  command.push_back(absl::StrCat(id));
  return RunSlurmCommand(command).status();
}

absl::StatusOr<std::map<JobId, SlurmState>> QuerySlurm() {
  TROUPE_ASSIGN_OR_RETURN(
      const std::string text,
      RunSlurmCommand({"squeue", absl::StrCat("--user=", getuid()), "--all",
                       "--states=all", "--noheader", "--format=%i\t%T\t%r\t%o"},
                      absl::StatusCode::kUnavailable));
  std::map<JobId, SlurmState> jobs;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits('\t', 3));
    if (JobId id = 0; fields.size() == 4 && absl::SimpleAtoi(fields[0], &id))
      jobs[id] = {fields[1], fields[2], fields[3]};
  }
  return jobs;
}

SlurmState AccountedState(JobId id) {
  const std::string text =
      RunSlurmCommand({"sacct", absl::StrCat("--jobs=", id),
                       absl::StrCat("--user=", getuid()), "--allocations",
                       "--noheader", "--parsable2",
                       "--format=State,SubmitLine"})
          .value_or("");
  // "CANCELLED by 1000|sbatch --parsable ... SCRIPT". Only the script's last
  // two names count, so what is before it does no harm.
  return {.state = text.substr(0, text.find_first_of(" |\n")),
          .script = std::string(absl::StripTrailingAsciiWhitespace(text))};
}

}  // namespace troupe
