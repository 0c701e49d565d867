#include "client/cli/job_reports.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "client/cli/output.h"

namespace troupe {
namespace {

// Lists within lists, one level for each axis.
Json::Value ListsJson(absl::Span<const int64_t> shape,
                      absl::Span<const double> values) {
  if (shape.empty()) return values[0];
  Json::Value list = Json::arrayValue;
  for (int64_t i = 0; i < shape[0]; ++i) {
    const size_t size = values.size() / shape[0];
    list.append(ListsJson(shape.subspan(1), values.subspan(i * size, size)));
  }
  return list;
}

Json::Value FiguresJson(const std::map<std::string, double>& scalars,
                        const std::map<std::string, JobArray>& arrays) {
  Json::Value json = Json::objectValue;
  for (const auto& [name, value] : scalars) json[name] = value;
  for (const auto& [name, array] : arrays)
    json[name] = ListsJson(array.shape, array.values);
  return json;
}

// Others' text must not break the table or drive the terminal.
std::string Printable(std::string text) {
  std::ranges::replace_if(text, absl::ascii_iscntrl, ' ');
  return text;
}

}  // namespace

Json::Value ToJson(const JobProgress& result) {
  Json::Value json;
  json["steps"] = result.steps;
  json["samples_per_second"] = result.samples_per_second;
  json["resumed_from_step"] = result.resumed_from_step;
  json["stopped"] = result.stopped;
  json["train"] = FiguresJson(result.train, result.train_arrays);
  json["evaluate"] = FiguresJson(result.evaluate, result.evaluate_arrays);
  return json;
}

Json::Value ToJson(const JobInfo& job) {
  Json::Value json = ToJson(job.progress);
  json["id"] = job.id;
  json["name"] = job.name;
  json["state"] = job.state_name();
  json["note"] = job.note;
  json["step"] = job.progress.steps;
  json["total_steps"] = job.progress.total_steps;
  json["workers"] = job.workers;
  json["restarts"] = job.restarts;
  json["submitted"] = job.submitted.time_since_epoch().count();
  Json::Value& devices = json["devices"] = Json::arrayValue;
  for (const std::string& device : job.devices) devices.append(device);
  return json;
}

Json::Value ToJson(const std::vector<JobInfo>& jobs) {
  Json::Value json = Json::arrayValue;
  for (const JobInfo& job : jobs) json.append(ToJson(job));
  return json;
}

void PrintJobResult(const JobProgress& result) {
  std::cout << absl::StrFormat("%s %d steps, at %.0f samples a second\n",
                               result.stopped ? "stopped after" : "trained for",
                               result.steps, result.samples_per_second);
  if (!result.train.empty())
    std::cout << "last step:" << ScalarsText(result.train)
              << ArraysText(result.train_arrays) << "\n";
  if (!result.evaluate.empty())
    std::cout << "evaluation:" << ScalarsText(result.evaluate)
              << ArraysText(result.evaluate_arrays) << "\n";
}

void PrintJobs(const std::vector<JobInfo>& jobs) {
  std::vector<std::vector<std::string>> rows = {{"JOB", "NAME", "STATE", "STEP",
                                                 "WORKERS", "RESTARTS",
                                                 "SUBMITTED", "NOTE"}};
  for (const JobInfo& job : jobs) {
    rows.push_back(
        {absl::StrCat(job.id), Printable(job.name), job.state_name(),
         absl::StrCat(job.progress.steps, "/", job.progress.total_steps),
         absl::StrCat(job.workers), absl::StrCat(job.restarts),
         absl::FormatTime("%Y-%m-%d %H:%M", absl::FromChrono(job.submitted),
                          absl::LocalTimeZone()),
         Printable(job.note)});
  }
  PrintTable(rows);
}

}  // namespace troupe
