#ifndef TROUPE_CLIENT_CLI_JOB_COMMANDS_H_
#define TROUPE_CLIENT_CLI_JOB_COMMANDS_H_

#include <vector>

#include "client/cli/command.h"
#include "cluster/jobs/job_info.h"

namespace troupe {

// As `troupe jobs` shows them.
Json::Value ToJson(const std::vector<JobInfo>& jobs);
void PrintJobs(const std::vector<JobInfo>& jobs);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_JOB_COMMANDS_H_
