#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/model_commands.h"
#include "cluster/load_model.h"

namespace troupe {
namespace {

constexpr char kDefaultSignature[] = "serving_default";

std::pair<std::string, std::string> SplitFeed(const std::string& feed) {
  return absl::StrSplit(feed, absl::MaxSplits('=', 1));
}

// A signature's key, or else a tensor's own name.
std::string TensorNamed(const std::string& name,
                        const std::vector<SignatureTensor>& tensors) {
  const auto found = std::find_if(
      tensors.begin(), tensors.end(),
      [&](const SignatureTensor& tensor) { return tensor.key == name; });
  return found != tensors.end() ? found->tensor : name;
}

}  // namespace

absl::StatusOr<RequestedCallable> RequestedCallable::From(
    const CallableFlags& flags,
    const std::map<std::string, Signature>& signatures) {
  const bool wants_all_outputs =
      flags.fetches.empty() &&
      (flags.targets.empty() || !flags.signature.empty());
  Signature signature;
  if (!flags.signature.empty() || (wants_all_outputs && !signatures.empty())) {
    const std::string fallback =
        signatures.size() == 1 ? signatures.begin()->first : kDefaultSignature;
    TROUPE_ASSIGN_OR_RETURN(
        const Signature* found,
        FindSignature(signatures,
                      flags.signature.empty() ? fallback : flags.signature));
    signature = *found;
  }
  RequestedCallable callable = {.options = {.target = flags.targets},
                                .fetch_labels = flags.fetches};
  for (const std::string& feed : flags.feeds) {
    const auto [label, file] = SplitFeed(feed);
    callable.feed_labels.push_back(label);
    callable.options.feed.push_back(TensorNamed(label, signature.inputs));
    callable.feed_files.push_back(file);
  }
  for (const SignatureTensor& input : signature.inputs) {
    const std::vector<std::string>& fed = callable.options.feed;
    if (!wants_all_outputs ||
        std::count(fed.begin(), fed.end(), input.tensor) > 0)
      continue;
    callable.feed_labels.push_back(input.key);
    callable.options.feed.push_back(input.tensor);
    callable.feed_files.emplace_back();
  }
  for (const SignatureTensor& output : signature.outputs) {
    if (wants_all_outputs) callable.fetch_labels.push_back(output.key);
  }
  for (const std::string& label : callable.fetch_labels)
    callable.options.fetch.push_back(TensorNamed(label, signature.outputs));
  return callable;
}

absl::StatusOr<RequestedCallable> RequestedCallable::From(
    const CallableFlags& flags, const ProgramShape& shape) {
  if (!flags.signature.empty() || !flags.fetches.empty() ||
      !flags.targets.empty()) {
    return InvalidArgument(
        "a published callable's fetches and targets were chosen when it was "
        "published");
  }
  RequestedCallable callable;
  std::vector<std::string>& labels = callable.feed_labels;
  for (const TensorSpec& spec : shape.parameters)
    labels.emplace_back(absl::StripSuffix(spec.name, ":0"));
  for (const TensorSpec& spec : shape.results)
    callable.fetch_labels.push_back(spec.name);
  callable.feed_files.resize(labels.size());
  for (const std::string& feed : flags.feeds) {
    const auto [label, file] = SplitFeed(feed);
    const auto found =
        std::find(labels.begin(), labels.end(), absl::StripSuffix(label, ":0"));
    if (found == labels.end())
      return NotFound("the callable takes no '", label,
                      "'; its feeds are: ", absl::StrJoin(labels, ", "));
    callable.feed_files[found - labels.begin()] = file;
  }
  return callable;
}

}  // namespace troupe
