#include "cluster/training/prepare/settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cluster/state/checkpoint_format.h"
#include "cluster/training/prepare/job.h"
#include "runtime/core/near_names.h"
#include "runtime/graph/state_kind.h"
#include "runtime/kernels/common/lossless_convert.h"

namespace troupe {
namespace {

constexpr int64_t kMaxTrials = 1000;

bool HoldsOneNumber(const pb::NodeDef& holder) {
  const DeclaredPart part = DeclaredPartsOf(holder)[0];
  return IsPlain(part.dtype) &&
         (!part.shape.has_rank() ||
          (part.shape.IsFullyKnown() && NumElements(part.shape.dims()) == 1));
}

// By its whole name, or else by the end of it, after a slash.
absl::StatusOr<const pb::NodeDef*> FindVariable(
    absl::string_view name, const std::vector<pb::NodeDef>& holders) {
  absl::ConsumeSuffix(&name, ":0");
  std::vector<const pb::NodeDef*> matches;
  std::vector<absl::string_view> settable;
  for (const pb::NodeDef& holder : holders) {
    if (!IsVariable(StateKindOf(holder.op()))) continue;
    if (holder.name() == name) return &holder;
    if (HoldsOneNumber(holder)) settable.emplace_back(holder.name());
    // A SavedModel may number a node whose variable has the plain name.
    const auto shared = holder.attr().find("shared_name");
    for (const std::string& own :
         {holder.name(),
          shared != holder.attr().end() ? shared->second.s() : ""}) {
      if (!("/" + own).ends_with(absl::StrCat("/", name))) continue;
      matches.push_back(&holder);
      break;
    }
  }
  if (matches.size() == 1) return matches[0];
  if (!matches.empty())
    return InvalidArgument(
        "several variables are called '", name, "'; name one of ",
        absl::StrJoin(matches, ", ",
                      [](std::string* text, const pb::NodeDef* holder) {
                        text->append(holder->name());
                      }));
  constexpr size_t kMostListed = 20;
  const std::string suggestion = SuggestNames(name, settable);
  settable.resize(std::min(settable.size(), kMostListed));
  return NotFound("the job's steps use no variable '", name,
                  "'; a constant or a schedule cannot be set. ",
                  settable.empty() ? "None holds a single number"
                                   : "These hold a single number: ",
                  absl::StrJoin(settable, ", "), suggestion);
}

absl::StatusOr<Setting> SettingOf(const pb::NodeDef& holder, double number) {
  const DeclaredPart part = DeclaredPartsOf(holder)[0];
  if (!HoldsOneNumber(holder))
    return InvalidArgument("'", holder.name(), "' is ", part.dtype, part.shape,
                           ", and only a single number can be set");
  TROUPE_ASSIGN_OR_RETURN(
      Tensor given,
      Tensor::Allocate(DType::kDouble,
                       part.shape.has_rank() ? part.shape.dims() : Shape()));
  *given.data<double>() = number;
  TROUPE_ASSIGN_OR_RETURN(Tensor value, ConvertLosslessly(given, part.dtype));
  return Setting{holder.name(), number, std::move(value)};
}

}  // namespace

absl::Status CheckSettingFields(const pb::Job& job) {
  int64_t trials = 1;
  for (int i = 0; i < job.set_size(); ++i) {
    const pb::Job::Setting& setting = job.set(i);
    const auto mistake = [&](const auto&... words) {
      return BlameField(absl::StrCat("set[", i, "]"),
                        InvalidArgument(words...));
    };
    if (setting.variable().empty() || setting.value().empty())
      return mistake(
          "it needs a variable and a value, as in set { variable: "
          "\"learning_rate\" value: 0.01 }");
    std::set<double> values;
    for (const double value : setting.value()) {
      if (!std::isfinite(value)) return mistake("a value must be finite");
      if (!values.insert(value).second)
        return mistake("the value ", NumberText(value), " is given twice");
    }
    trials *= setting.value_size();
    if (trials > kMaxTrials)
      return mistake("the values make more than ", kMaxTrials,
                     " trials, which is the limit; give fewer");
  }
  return absl::OkStatus();
}

int64_t CountTrials(const pb::Job& job) {
  int64_t trials = 1;
  for (const pb::Job::Setting& setting : job.set())
    trials *= setting.value_size();
  return trials;
}

absl::StatusOr<std::vector<Setting>> FindSettings(
    const pb::Job& job, const std::vector<pb::NodeDef>& holders) {
  std::vector<Setting> settings;
  for (int i = 0; i < job.set_size(); ++i) {
    const std::string field = absl::StrCat("set[", i, "]");
    const absl::StatusOr<const pb::NodeDef*> holder =
        FindVariable(job.set(i).variable(), holders);
    if (!holder.ok()) return BlameField(field + ".variable", holder.status());
    const std::string& name = (*holder)->name();
    if (std::ranges::count(settings, name, &Setting::variable) > 0)
      return BlameField(field, InvalidArgument("'", name,
                                               "' is set twice; list all its "
                                               "values in one `set`"));
    for (const double number : job.set(i).value()) {
      absl::StatusOr<Setting> setting = SettingOf(**holder, number);
      if (!setting.ok()) return BlameField(field, setting.status());
      if (std::ssize(settings) == i) settings.push_back(*std::move(setting));
    }
  }
  return settings;
}

std::string NumberText(double number) {
  std::array<char, 32> text;
  return {text.data(), std::to_chars(text.begin(), text.end(), number,
                                     std::chars_format::general)
                           .ptr};
}

}  // namespace troupe
