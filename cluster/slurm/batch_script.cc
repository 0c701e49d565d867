#include "cluster/slurm/batch_script.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/strings/substitute.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

// How long before the time limit the job is told to save.
constexpr int kWarningSeconds = 60;

// $0 is the program, $1 the job's folder, $2 its threads and $3 its usual MPI
// type.
constexpr char kCommands[] = R"(
troupe=$0
folder=$1

srun --mpi="$${SLURM_MPI_TYPE:-$3}" --cpus-per-task="$${SLURM_CPUS_PER_TASK:-1}" \
  --kill-on-bad-exit=1 "$$troupe" slurm-rank --threads=$2 "$$folder" &
step=$$!

# On either signal the ranks save a checkpoint and exit. At the time limit Slurm
# may kill this script before they have, so it asks to be requeued at once.
requeued=
trap 'kill -USR1 "$$step" 2>/dev/null' USR1
trap 'kill -USR1 "$$step" 2>/dev/null; requeued+=$$("$$troupe" slurm-limit "$$folder")' TERM
while kill -0 "$$step" 2>/dev/null; do wait "$$step"; done

# Requeues the job unless it has finished or been cancelled.
[[ $$requeued ]] || "$$troupe" slurm-end "$$folder"
)";

bool IsPlain(absl::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-.,:/@%=+", c);
  });
}

std::string QuoteForShell(const std::string& text) {
  if (IsPlain(text)) return text;
  return "'" + absl::StrReplaceAll(text, {{"'", R"('\'')"}}) + "'";
}

// sbatch splits a directive into words by rules of its own, and expands
// nothing.
std::string QuoteForSbatch(const std::string& text) {
  if (IsPlain(text)) return text;
  return '"' + absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}) +
         '"';
}

// `option` is "name" or "name=value".
absl::StatusOr<std::string> BatchDirective(const std::string& option) {
  if (std::ranges::any_of(option, absl::ascii_iscntrl)) {
    return InvalidArgument("the sbatch option '", option,
                           "' cannot hold a line break or control character");
  }
  const auto [name, value] = std::pair<std::string, std::string>(
      absl::StrSplit(option, absl::MaxSplits('=', 1)));
  if (name.size() < 2 || !absl::ascii_isalpha(name[0]) || !IsPlain(name)) {
    return InvalidArgument("'", option,
                           "' is not an option of sbatch; give its long name, "
                           "as in mem=4G");
  }
  return absl::StrCat("#SBATCH --", name,
                      name == option ? "" : "=" + QuoteForSbatch(value), "\n");
}

absl::Status CheckPassesThrough(absl::string_view option) {
  const absl::string_view name = option.substr(0, option.find('='));
  // sbatch takes any start of a name that fits only one option.
  for (absl::string_view own :
       {"ntasks", "output", "error", "open-mode", "array", "wrap", "wait",
        "clusters", "test-only", "quiet", "help", "usage", "version"}) {
    if (name.size() > 1 && absl::StartsWith(own, name)) {
      return InvalidArgument(
          "the sbatch option '", own,
          "' cannot be passed through: a job is one Slurm job on this cluster, "
          "with a task for each of its workers and a log for 'troupe logs'");
    }
  }
  return absl::OkStatus();
}

// Slurm has several ways to ask, which add up or clash if two are used.
bool AsksForGpus(absl::string_view option) {
  absl::ConsumePrefix(&option, "--");
  return absl::StartsWith(option, "gpus") ||
         absl::StartsWith(option, "ntasks-per-gpu") ||
         ((absl::StartsWith(option, "gres=") ||
           absl::StartsWith(option, "tres-per-task=")) &&
          absl::StrContains(option, "gpu"));
}

}  // namespace

absl::StatusOr<SbatchInput> WriteBatchScript(const BatchJob& job) {
  if (absl::StrContains(job.log, '\\')) {
    return InvalidArgument("Slurm cannot write the log ", job.log,
                           ", as its path has a backslash; set "
                           "TROUPE_SLURM_STATE to another folder");
  }
  std::string name = job.name.empty() ? "troupe" : job.name;
  std::ranges::replace_if(name, absl::ascii_iscntrl, ' ');
  std::vector<std::string> options = {
      "job-name=" + name, absl::StrCat("ntasks=", job.tasks),
      "output=" + absl::StrReplaceAll(job.log, {{"%", "%%"}}),
      "open-mode=append", "requeue"};
  if (!job.partition.empty()) options.push_back("partition=" + job.partition);
  if (job.threads > 0)
    options.push_back(absl::StrCat("cpus-per-task=", job.threads));
  if (job.can_resume)
    options.push_back(absl::StrCat("signal=USR1@", kWarningSeconds));
  // Slurm chooses how many tasks a node gets, so a count for each node, as
  // --gres gives, could not be right. srun inherits this one.
  if (job.needs_gpus && std::ranges::none_of(job.options, AsksForGpus))
    options.emplace_back("gpus-per-task=1");
  // Of two directives for one option, sbatch takes the later.
  for (const std::string& option : job.options) {
    options.emplace_back(absl::StripPrefix(option, "--"));
    TROUPE_RETURN_IF_ERROR(CheckPassesThrough(options.back()));
  }
  std::string script = "#!/bin/bash\n";
  for (const std::string& option : options) {
    TROUPE_ASSIGN_OR_RETURN(const std::string directive,
                            BatchDirective(option));
    script += directive;
  }
  script += absl::Substitute(
      kCommands, QuoteForShell(job.program), QuoteForShell(job.folder),
      job.threads, job.tasks > 1 ? R"sh($("$troupe" slurm-mpi))sh" : "none");
  return SbatchInput{std::move(script), std::move(options)};
}

}  // namespace troupe
