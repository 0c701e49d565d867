#include "cluster/training/job_progress.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace troupe {

std::string ScalarsText(const std::map<std::string, double>& scalars) {
  std::string text;
  for (const auto& [name, value] : scalars)
    absl::StrAppendFormat(&text, "  %s %.5g", name, value);
  return text;
}

std::string ArraysText(const std::map<std::string, JobArray>& arrays) {
  const auto append = [](std::string* text, double value) {
    absl::StrAppendFormat(text, "%.5g", value);
  };
  std::string text;
  for (const auto& [name, array] : arrays)
    absl::StrAppendFormat(&text, "  %s [%s]", name,
                          absl::StrJoin(array.values, " ", append));
  return text;
}

std::string ProgressText(const JobProgress& progress) {
  const int64_t left = std::llround(std::min(progress.seconds_left, 1e12));
  std::string figures = ScalarsText(progress.train);
  if (!progress.history.empty()) {
    for (const auto& [name, value] : progress.history.back().figures)
      figures += ScalarsText({{"val_" + name, value}});
  }
  return absl::StrFormat("%s %d/%d%s  %.0f %s/s  %d:%02d:%02d left",
                         progress.scored_rows ? "batch" : "step",
                         progress.steps, progress.total_steps, figures,
                         progress.samples_per_second,
                         progress.scored_rows ? "rows" : "samples", left / 3600,
                         left / 60 % 60, left % 60);
}

}  // namespace troupe
