#include <csignal>
#include <memory>

#include "client/cli/command.h"
#include "client/cli/interruption.h"
#include "client/cli/job_reports.h"
#include "client/cli/model/timeline.h"
#include "client/cli/output.h"
#include "client/cli/progress_bar.h"
#include "cluster/jobs/run/foreground.h"
#include "cluster/training/prepare/job.h"
#include "cluster/training/prepare/settings.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

absl::StatusOr<std::optional<JobProgress>> RunWithBar(
    const absl::StatusOr<pb::Job>& job, const ClusterOptions& cluster,
    CancellationToken& stop, RunMetadata* trace) {
  ProgressBar bar;
  return RunInForeground(
      job, cluster,
      {.stop = &stop,
       .on_progress =
           [&](const JobProgress& progress) { bar.Update(progress); },
       .on_log = [&](const std::string& line) { bar.Log(line); },
       .trace = trace});
}

struct TrainFlags {
  std::string job;
  std::string trace;
};

absl::Status Train(const CommonFlags& flags, const TrainFlags& own) {
  // Every MPI rank gets the signal, and must live until rank 0 has saved.
  Interruption interruption;
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes becomes an error.
  absl::StatusOr<pb::Job> job = ReadJob(own.job, flags.cluster);
  if (job.ok() && !own.trace.empty() && CountTrials(*job) > 1)
    job = InvalidArgument("a sweep cannot be traced; give `set` one value");
  RunMetadata trace;
  TROUPE_ASSIGN_OR_RETURN(const std::optional<JobProgress> result,
                          RunWithBar(job, flags.cluster, interruption.token(),
                                     own.trace.empty() ? nullptr : &trace));
  if (!result) return absl::OkStatus();
  if (flags.json) {
    PrintJson(ToJson(*result));
  } else {
    PrintJobResult(*result);
  }
  if (own.trace.empty() || result->stopped) return absl::OkStatus();
  if (trace.nodes.empty())
    return FailedPrecondition(
        "the job had no step left to trace; give it more steps");
  return WriteTrace(trace, own.trace);
}

}  // namespace

void AddTrainCommand(CommandLine& command_line) {
  const auto own = std::make_shared<TrainFlags>();
  command_line
      .Add("train", "Run a training job in the foreground",
           "mpirun -np 2 troupe train job.textproto --cluster mpi://",
           [own](const CommonFlags& flags) {
             return LocateInJobFile(own->job, Train(flags, *own));
           })
      .Flag("JOB", own->job,
            "The job, as protobuf text. With no cluster named, it gets as many "
            "local workers as it needs")
      .Flag("--trace", own->trace,
            "Write the last step's timeline to this .json file, for Perfetto")
      .Split()
      .Device()
      .MemoryLimit();
}

}  // namespace troupe
