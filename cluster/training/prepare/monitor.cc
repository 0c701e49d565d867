#include "cluster/training/prepare/monitor.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cluster/training/prepare/job.h"
#include "cluster/training/prepare/settings.h"
#include "runtime/core/near_names.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

// Nothing if the name does not tell, or tells both.
std::optional<bool> MoreIsBetter(const std::string& figure) {
  const std::string name = absl::AsciiStrToLower(figure);
  const std::vector<absl::string_view> words =
      absl::StrSplit(name, absl::ByAnyChar("_/:- "));
  const auto has_any = [&](std::initializer_list<absl::string_view> known) {
    return std::ranges::find_first_of(words, known) != words.end();
  };
  const bool more = has_any({"acc", "accuracy", "auc", "f1", "fbeta", "iou",
                             "precision", "r2", "recall"});
  const bool less = has_any({"crossentropy", "error", "loss", "mae", "mape",
                             "mse", "msle", "perplexity", "rmse"});
  return more == less ? std::nullopt : std::optional(more);
}

// Empty if it is not clear.
std::string LossAmong(const std::vector<std::string>& figures) {
  if (std::ranges::count(figures, "loss") > 0) return "loss";
  std::vector<std::string> losses = figures;
  std::erase_if(losses, [](const std::string& figure) {
    return !absl::StrContains(absl::AsciiStrToLower(figure), "loss");
  });
  if (losses.empty()) losses = figures;
  return losses.size() == 1 ? losses[0] : "";
}

}  // namespace

absl::StatusOr<Monitor> ChooseMonitor(const pb::Job& job,
                                      const std::vector<std::string>& figures) {
  if (!job.has_validation() && CountTrials(job) == 1) return Monitor();
  const pb::Job::Validation& validation = job.validation();
  const auto mistake = [](const char* field, const auto&... words) {
    return BlameField(field, InvalidArgument(words...));
  };
  const std::string& asked = validation.monitor();
  std::string figure = asked.empty() ? LossAmong(figures) : asked;
  // Keras calls a validation's figures so.
  if (std::ranges::count(figures, figure) == 0)
    figure = std::string(absl::StripPrefix(figure, "val_"));
  if (asked.empty() && figure.empty()) {
    if (validation.keep_last() && !validation.has_patience() &&
        CountTrials(job) == 1)
      return Monitor();
    return mistake(job.has_validation() ? "validation" : "set",
                   "it is not clear which of the figures [",
                   absl::StrJoin(figures, ", "),
                   "] says what is best; name it, as in validation { monitor: "
                   "\"loss\" }");
  }
  if (std::ranges::count(figures, figure) == 0)
    return mistake("validation.monitor", "'evaluate' gives no '", asked,
                   "', only ", absl::StrJoin(figures, ", "),
                   SuggestNames(asked, {figures.begin(), figures.end()}));
  if (validation.has_maximize()) return Monitor{figure, validation.maximize()};
  const std::optional<bool> maximize = MoreIsBetter(figure);
  if (!maximize && !asked.empty())
    return mistake("validation.monitor", "it is not clear whether more '",
                   figure, "' is better; add maximize: true or false");
  return Monitor{figure, maximize.value_or(false)};
}

}  // namespace troupe
