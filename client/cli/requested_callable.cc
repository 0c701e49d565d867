#include <algorithm>
#include <utility>

#include "absl/strings/str_split.h"
#include "client/cli/model_commands.h"
#include "cluster/load_model.h"

namespace troupe {
namespace {

constexpr char kDefaultSignature[] = "serving_default";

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
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(feed, absl::MaxSplits('=', 1));
    callable.feed_labels.push_back(parts.first);
    callable.options.feed.push_back(TensorNamed(parts.first, signature.inputs));
    callable.feed_files.push_back(parts.second);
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

}  // namespace troupe
