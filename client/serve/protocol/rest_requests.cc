#include "client/serve/protocol/rest_requests.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "client/serve/protocol/json/json_replies.h"
#include "client/serve/protocol/json/json_requests.h"
#include "runtime/core/status.h"
#include "runtime/data/table/column_names.h"
#include "runtime/io/typed_text.h"

namespace troupe {
namespace {

bool TakePathWords(absl::string_view& path, absl::string_view words) {
  if (!absl::StartsWithIgnoreCase(path, words)) return false;
  path.remove_prefix(words.size());
  return true;
}

// Up to the next slash or colon, with its percent signs decoded.
std::string TakePathPart(absl::string_view& path) {
  std::string part;
  while (!path.empty() && path[0] != '/' && path[0] != ':') {
    if (const std::optional<char> byte = PercentEscapeAt(path)) {
      part += *byte;
      path.remove_prefix(3);
    } else {
      part += path[0];
      path.remove_prefix(1);
    }
  }
  return part;
}

bool TakeModelChoice(absl::string_view& path, ModelChoice& model) {
  if (!TakePathWords(path, "/v1/models/")) return false;
  model.name = TakePathPart(path);
  if (model.name.empty()) return false;
  if (TakePathWords(path, "/labels/"))
    return !model.label.emplace(TakePathPart(path)).empty();
  if (!TakePathWords(path, "/versions/")) return true;
  const std::string digits = TakePathPart(path);
  return std::ranges::all_of(digits, absl::ascii_isdigit) &&
         absl::SimpleAtoi(digits, &model.version.emplace());
}

Inference InferenceOfJson(JsonRequest& request) {
  return {.signature = request.signature->first,
          .feeds = std::move(request.feeds),
          .may_run_here = true};
}

}  // namespace

absl::StatusOr<RestRoute> RestRoute::Parse(absl::string_view method,
                                           absl::string_view target) {
  struct Ending {
    absl::string_view method;
    absl::string_view text;
    Verb verb;
  };
  constexpr Ending kEndings[] = {{"POST", ":predict", kPredict},
                                 {"POST", ":classify", kClassify},
                                 {"POST", ":regress", kRegress},
                                 {"GET", "", kStatus},
                                 {"GET", "/metadata", kMetadata}};
  absl::string_view path = target.substr(0, target.find('?'));
  RestRoute route;
  if (TakeModelChoice(path, route.model)) {
    for (const Ending& ending : kEndings) {
      route.verb = ending.verb;
      if (method == ending.method && path == ending.text) return route;
    }
  }
  return InvalidArgument(
      "malformed request ", Quoted(absl::StrCat(method, " ", target)),
      "; GET /v1/models/NAME[/versions/N|/labels/L][/metadata], or POST to the "
      "model with :predict, :classify or :regress");
}

absl::StatusOr<PreparedRequest> PrepareRest(const VersionInfo& version,
                                            RestRoute::Verb verb,
                                            const std::string& body) {
  using Outputs = PreparedRequest::Outputs;
  const bool predicts = verb == RestRoute::kPredict;
  TROUPE_ASSIGN_OR_RETURN(JsonRequest request,
                          (predicts ? ReadPredictJson : ReadExamplesJson)(
                              body, version.signatures));
  PreparedRequest prepared;
  if (predicts) {
    std::vector<std::string> keys;
    for (const SignatureTensor& output : request.signature->second.outputs)
      keys.push_back(output.key);
    prepared.write_reply = [keys = std::move(keys),
                            by_rows = request.is_by_rows](const Outputs& all) {
      return WritePredictJson(keys, all[0], by_rows);
    };
  } else {
    TROUPE_ASSIGN_OR_RETURN(
        const ExamplesTask task,
        ExamplesTask::Make(verb == RestRoute::kClassify
                               ? ExamplesMethod::kClassify
                               : ExamplesMethod::kRegress,
                           *request.signature, request.feeds[0].size()));
    prepared.write_reply =
        [task](const Outputs& all) -> absl::StatusOr<std::string> {
      TROUPE_ASSIGN_OR_RETURN(const Verdicts verdicts, task.Read(all[0]));
      return WriteVerdictsJson(task.method(), verdicts);
    };
  }
  prepared.inferences.push_back(InferenceOfJson(request));
  return prepared;
}

}  // namespace troupe
