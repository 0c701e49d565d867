#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/model/model_commands.h"
#include "cluster/state/load_model.h"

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

// The one that the flags name, or else the model's default. Only a run of all
// its outputs needs there to be one.
absl::StatusOr<Signature> ChooseSignature(
    const CallableFlags& flags, bool wants_all_outputs,
    const std::map<std::string, Signature>& signatures) {
  std::string name = flags.signature;
  if (name.empty()) {
    name =
        signatures.size() == 1 ? signatures.begin()->first : kDefaultSignature;
    if (signatures.empty() ||
        (!wants_all_outputs && !signatures.contains(name)))
      return Signature();
  }
  TROUPE_ASSIGN_OR_RETURN(const Signature* found,
                          FindSignature(signatures, name));
  return *found;
}

std::string KeysText(const std::vector<SignatureTensor>& tensors) {
  if (tensors.empty()) return "nothing";
  return absl::StrJoin(tensors, ", ",
                       [](std::string* text, const SignatureTensor& tensor) {
                         absl::StrAppend(text, "'", tensor.key, "'");
                       });
}

}  // namespace

absl::StatusOr<RequestedCallable> RequestedCallable::From(
    const CallableFlags& flags,
    const std::map<std::string, Signature>& signatures) {
  const bool wants_all_outputs =
      flags.fetches.empty() &&
      (flags.targets.empty() || !flags.signature.empty());
  RequestedCallable callable = {.options = {.target = flags.targets},
                                .fetch_labels = flags.fetches};
  TROUPE_ASSIGN_OR_RETURN(
      callable.signature,
      ChooseSignature(flags, wants_all_outputs, signatures));
  const Signature& signature = callable.signature;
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
      !flags.targets.empty() || !flags.tags.empty() || flags.no_optimize) {
    return InvalidArgument(
        "--signature, --fetch, --target, --tag and --no-optimize belong to "
        "'troupe publish', not to --attach");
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
    if (!std::exchange(callable.feed_files[found - labels.begin()], file)
             .empty())
      return InvalidArgument("'", label, "' is fed twice");
  }
  return callable;
}

absl::Status RequestedCallable::Explain(const absl::Status& status) const {
  if (!absl::IsNotFound(status) || signature.outputs.empty()) return status;
  return NotFound(status.message(), " (the signature takes ",
                  KeysText(signature.inputs), " and gives ",
                  KeysText(signature.outputs), ")");
}

}  // namespace troupe
