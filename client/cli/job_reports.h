// How the commands show jobs and their results.
#ifndef TROUPE_CLIENT_CLI_JOB_REPORTS_H_
#define TROUPE_CLIENT_CLI_JOB_REPORTS_H_

#include <json/value.h>

#include <vector>

#include "cluster/jobs/job_info.h"
#include "cluster/training/job_progress.h"

namespace troupe {

// What `--json` prints.
Json::Value ToJson(const JobProgress& result);
Json::Value ToJson(const JobInfo& job);
Json::Value ToJson(const std::vector<JobInfo>& jobs);

// The same for people, on standard output.
void PrintJobResult(const JobProgress& result);
void PrintJobs(const std::vector<JobInfo>& jobs);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_JOB_REPORTS_H_
