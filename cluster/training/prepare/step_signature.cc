#include "cluster/training/prepare/step_signature.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cluster/training/prepare/job.h"
#include "partition/rewrite/prune_rewrite.h"
#include "runtime/core/near_names.h"

namespace troupe {
namespace {

absl::StatusOr<SignatureTensor> DescribeTensor(const SessionGraph& graph,
                                               const std::string& name) {
  pb::CallableOptions options;
  options.add_fetch(name);
  TROUPE_ASSIGN_OR_RETURN(const CallableGraph part, graph.Extract(options));
  TROUPE_ASSIGN_OR_RETURN(const Output tensor,
                          FindTensor(part.graph, part.options.fetch(0), "use"));
  return SignatureTensor{
      std::string(absl::StripSuffix(name, ":0")),
      absl::StrContains(name, ":") ? name : name + ":0", tensor.type().dtype,
      tensor.node->traits().placeholder ? tensor.node->attrs.Shape("shape")
                                        : PartialShape()};
}

}  // namespace

absl::StatusOr<Signature> SignatureOfStep(const pb::Job::Step& step,
                                          const std::string& field,
                                          const Model& model,
                                          const SessionGraph& graph,
                                          const Signature* substitute) {
  Signature declared;
  if (!step.signature().empty()) {
    const absl::StatusOr<const Signature*> found =
        FindSignature(model.signatures, step.signature());
    if (!found.ok()) return BlameField(field + ".signature", found.status());
    declared = substitute != nullptr ? *substitute : **found;
  }
  Signature signature = {.outputs = declared.outputs};
  std::vector<absl::string_view> keys;
  keys.reserve(declared.inputs.size());
  for (const SignatureTensor& input : declared.inputs)
    keys.emplace_back(input.key);
  for (int i = 0; i < step.input_size(); ++i) {
    const std::string& name = step.input(i).name();
    const auto known =
        std::ranges::find(declared.inputs, name, &SignatureTensor::key);
    const absl::StatusOr<SignatureTensor> input =
        known != declared.inputs.end() ? *known
        : step.signature().empty()
            ? DescribeTensor(graph, name)
            : NotFound("the signature has no input '", name, "', only ",
                       absl::StrJoin(keys, ", "), SuggestNames(name, keys));
    if (!input.ok())
      return BlameField(absl::StrCat(field, ".input[", i, "].name"),
                        input.status());
    signature.inputs.push_back(*input);
  }
  for (absl::string_view key : keys) {
    if (std::ranges::count(signature.inputs, key, &SignatureTensor::key) == 0)
      return BlameField(
          field,
          InvalidArgument("the signature also needs the input '", key, "'"));
  }
  for (int i = 0; i < step.fetch_size(); ++i) {
    const absl::StatusOr<SignatureTensor> output =
        DescribeTensor(graph, step.fetch(i));
    if (!output.ok())
      return BlameField(absl::StrCat(field, ".fetch[", i, "]"),
                        output.status());
    signature.outputs.push_back(*output);
  }
  return signature;
}

}  // namespace troupe
