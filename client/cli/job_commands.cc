// The commands for the jobs of a standing cluster or Slurm.
#include <csignal>
#include <iostream>
#include <map>
#include <memory>

#include "client/cli/command.h"
#include "client/cli/interruption.h"
#include "client/cli/job_reports.h"
#include "client/cli/output.h"
#include "client/cli/progress_bar.h"
#include "cluster/launch/child_process.h"
#include "cluster/slurm/slurm.h"
#include "runtime/core/status.h"
#include "troupe/jobs.h"

namespace troupe {
namespace {

struct JobFlags {
  std::string path;
  SubmitOptions submit;
  std::map<std::string, std::string> slurm;  // By sbatch's name.
  bool dry_run = false;
  JobId id = 0;
  std::optional<int> listed;
  bool follow = false;
  std::chrono::nanoseconds timeout{0};
};

std::string StateText(const JobInfo& job) {
  return absl::StrCat("job ", job.id, " is ", job.state_name(),
                      job.note.empty() ? "" : ": ", job.note);
}

absl::Status Show(const CommonFlags& common,
                  const absl::StatusOr<JobInfo>& job) {
  TROUPE_RETURN_IF_ERROR(job.status());
  if (common.json) {
    PrintJson(ToJson(*job));
  } else {
    PrintJobs({*job});
  }
  return absl::OkStatus();
}

absl::Status ShowText(const CommonFlags& common, const char* key,
                      const absl::StatusOr<std::string>& text) {
  TROUPE_RETURN_IF_ERROR(text.status());
  if (common.json) {
    Json::Value json;
    json[key] = *text;
    PrintJson(json);
  } else {
    std::cout << *text;
  }
  return absl::OkStatus();
}

absl::Status Submit(const Jobs& jobs, const CommonFlags& common,
                    const JobFlags& flags) {
  SubmitOptions options = flags.submit;
  for (const auto& [name, value] : flags.slurm) {
    if (!value.empty()) options.sbatch.push_back(name + "=" + value);
  }
  if (options.program.empty()) {
    TROUPE_ASSIGN_OR_RETURN(options.program, OwnProgram());
  }
  if (flags.dry_run)
    return ShowText(common, "script", jobs.BatchScript(flags.path, options));
  TROUPE_ASSIGN_OR_RETURN(const JobInfo job, jobs.Submit(flags.path, options));
  std::cerr << StateText(job) << "\n";
  if (common.json) return Show(common, job);
  std::cout << job.id << "\n";
  return absl::OkStatus();
}

absl::Status List(const Jobs& jobs, const CommonFlags& common,
                  const JobFlags& flags) {
  if (flags.listed) return Show(common, jobs.Get(*flags.listed));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<JobInfo> listed, jobs.List());
  if (common.json) {
    Json::Value json;
    json["jobs"] = ToJson(listed);
    PrintJson(json);
  } else {
    PrintJobs(listed);
  }
  return absl::OkStatus();
}

absl::Status Logs(const Jobs& jobs, const CommonFlags& common,
                  const JobFlags& flags) {
  if (flags.follow) {
    WaitOptions options;
    if (!common.json)
      options.on_log = [](const std::string& text) {
        std::cout << text << std::flush;
      };
    TROUPE_RETURN_IF_ERROR(jobs.Wait(flags.id, options).status());
    if (!common.json) return absl::OkStatus();
  }
  return ShowText(common, "log", jobs.ReadLog(flags.id));
}

absl::StatusOr<JobInfo> WaitWithBar(const Jobs& jobs, const JobFlags& flags) {
  ProgressBar bar;
  std::string shown_state;
  int64_t shown_steps = 0;
  const auto show = [&](const JobInfo& job) {
    if (!job.finished() &&
        std::exchange(shown_state, StateText(job)) != StateText(job))
      bar.Log(shown_state);
    if (std::exchange(shown_steps, job.progress.steps) != job.progress.steps)
      bar.Update(job.progress);
  };
  return jobs.Wait(flags.id, {.timeout = flags.timeout, .on_update = show});
}

absl::Status Wait(const Jobs& jobs, const CommonFlags& common,
                  const JobFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(const JobInfo job, WaitWithBar(jobs, flags));
  if (common.json) {
    PrintJson(ToJson(job));
  } else if (job.error.ok()) {
    PrintJobResult(job.progress);
  }
  return job.error;
}

absl::Status Cancel(const Jobs& jobs, const CommonFlags& common,
                    const JobFlags& flags) {
  return Show(common, jobs.Cancel(flags.id));
}

}  // namespace

void AddJobCommands(CommandLine& command_line) {
  const auto flags = std::make_shared<JobFlags>();
  const auto add = [&](const char* name, const char* summary,
                       const char* example, decltype(&Submit) run) {
    return command_line.Add(
        name, summary, example,
        [flags, run](const CommonFlags& common) -> absl::Status {
          TROUPE_ASSIGN_OR_RETURN(const Jobs jobs,
                                  Jobs::Connect(common.cluster));
          return run(jobs, common, *flags);
        });
  };
  const char* const id_help = "The number that 'troupe submit' printed";
  add("submit", "Queue a training job on a standing cluster or Slurm",
      "troupe submit job.textproto --cluster slurm://batch --time 2:00:00",
      Submit)
      .Flag("JOB", flags->path, "The job, as protobuf text")
      .Split()
      .Device()
      .Flag("--max-restarts", flags->submit.max_restarts,
            "How often it is resumed after losing a worker; by default 3")
      .Flag("--nodes", flags->slurm["nodes"], "Slurm: how many nodes")
      .Flag("--time", flags->slurm["time"],
            "Slurm: the time limit, at which the job saves and is requeued")
      .Flag("--account", flags->slurm["account"], "Slurm: the account")
      .Flag("--sbatch", flags->submit.sbatch,
            "Slurm: any other option by its long name, such as mem=4G")
      .Flag("--program", flags->submit.program,
            "Slurm: the path of troupe on the nodes; by default this one's")
      .Flag("--dry-run", flags->dry_run,
            "Slurm: print the batch script, and submit nothing");
  add("jobs", "List jobs, or show one", "troupe jobs", List)
      .Flag("ID", flags->listed, id_help);
  add("logs", "Print a job's log", "troupe logs 1 -f", Logs)
      .Flag("ID", flags->id, id_help)
      .Flag("-f,--follow", flags->follow, "Go on until the job ends");
  add("wait", "Show a job's progress until it ends, and fail if it does",
      "troupe wait 1", Wait)
      .Flag("ID", flags->id, id_help)
      .Seconds("--timeout", flags->timeout,
               "How long to wait; the job goes on afterwards");
  add("cancel", "Stop a job, at a checkpoint if it is running",
      "troupe cancel 1", Cancel)
      .Flag("ID", flags->id, id_help);
}

void AddBatchScriptCommands(CommandLine& command_line) {
  const auto folder = std::make_shared<std::string>();
  command_line
      .Add("slurm-rank", "Run one rank of a submitted job",
           "srun troupe slurm-rank FOLDER",
           [folder](const CommonFlags& common) {
             Interruption interruption(Interruption::From::kScheduler);
             std::signal(SIGXFSZ, SIG_IGN);
             return RunSlurmRank(*folder, common.cluster, interruption.token());
           })
      .Flag("FOLDER", *folder, "The one that 'troupe submit' made");
  command_line.Add("slurm-mpi", "Print what srun's --mpi should be",
                   "troupe slurm-mpi", [](const CommonFlags&) {
                     std::cout << SlurmMpiType() << "\n";
                     return absl::OkStatus();
                   });
  command_line
      .Add("slurm-limit", "Requeue a job that has reached its time limit",
           "troupe slurm-limit FOLDER",
           [folder](const CommonFlags&) {
             const absl::StatusOr<bool> is_requeued =
                 RequeueAtTimeLimit(*folder);
             if (is_requeued.value_or(false)) std::cout << "requeued\n";
             return is_requeued.status();
           })
      .Flag("FOLDER", *folder, "The one that 'troupe submit' made");
  command_line
      .Add("slurm-end", "Requeue a job that is to go on",
           "troupe slurm-end FOLDER",
           [folder](const CommonFlags&) { return EndSlurmRun(*folder); })
      .Flag("FOLDER", *folder, "The one that 'troupe submit' made");
}

}  // namespace troupe
