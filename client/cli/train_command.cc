#include <csignal>
#include <memory>

#include "client/cli/command.h"
#include "client/cli/interruption.h"
#include "client/cli/job_reports.h"
#include "client/cli/model/timeline.h"
#include "client/cli/output.h"
#include "client/cli/progress_bar.h"
#include "cluster/jobs/any_job.h"
#include "cluster/launch/connection.h"
#include "cluster/training/prepare/job.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

absl::StatusOr<JobProgress> RunWithBar(const pb::Job& job,
                                       Connection& connection,
                                       CancellationToken& stop,
                                       RunMetadata* trace) {
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<Client> client, connection.client());
  ProgressBar bar;
  return RunAnyJob(
      job, std::move(client),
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
  const absl::StatusOr<pb::Job> job = ReadJob(own.job, flags.cluster);
  ClusterOptions options = flags.cluster;
  if (job.ok()) options.device = job->device();
  if (!flags.NamesCluster()) {
    TROUPE_RETURN_IF_ERROR(job.status());
    TROUPE_ASSIGN_OR_RETURN(const JobSize size, CheckAnyJob(*job));
    options.cluster = size.local_cluster;
  }
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<Connection> connection,
                          Connection::Open(options));
  if (!connection->client().ok()) return connection->Serve();
  TROUPE_RETURN_IF_ERROR(job.status());
  RunMetadata trace;
  TROUPE_ASSIGN_OR_RETURN(const JobProgress result,
                          RunWithBar(*job, *connection, interruption.token(),
                                     own.trace.empty() ? nullptr : &trace));
  if (flags.json) {
    PrintJson(ToJson(result));
  } else {
    PrintJobResult(result);
  }
  if (own.trace.empty() || result.stopped) return absl::OkStatus();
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
