#include "cluster/scoring/scoring_signature.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "cluster/state/load_model.h"
#include "cluster/training/prepare/job.h"
#include "cluster/training/prepare/step_signature.h"

namespace troupe {
namespace {

constexpr char kServingSignature[] = "serving_default";

// Empty if the step's fetches can do without.
std::string NameOfSignature(const pb::Job::Step& step, const Model& model) {
  if (!step.signature().empty()) return step.signature();
  if (model.signatures.size() == 1) return model.signatures.begin()->first;
  return step.fetch().empty() || model.signatures.contains(kServingSignature)
             ? kServingSignature
             : "";
}

absl::Status NameTheRest(const Signature& signature, pb::Job::Step& step) {
  auto& inputs = *step.mutable_input();
  const auto nameless = std::ranges::find(inputs, "", &pb::Job::Input::name);
  if (nameless == inputs.end()) return absl::OkStatus();
  const pb::Job::Input source = *nameless;
  const std::string field =
      absl::StrCat("predict.input[", nameless - inputs.begin(), "]");
  inputs.erase(nameless);
  const int named = inputs.size();
  for (const SignatureTensor& input : signature.inputs) {
    if (std::ranges::count(inputs, input.key, &pb::Job::Input::name) > 0)
      continue;
    *step.add_input() = source;
    inputs.rbegin()->set_name(input.key);
  }
  if (inputs.size() > named) return absl::OkStatus();
  return BlameField(
      field, InvalidArgument(signature.inputs.empty()
                                 ? "it needs the name of a tensor to feed"
                                 : "it has no name, and every input of the "
                                   "signature already has a source"));
}

const SignatureTensor* WithKey(const std::vector<SignatureTensor>& tensors,
                               const std::string& key) {
  const auto found = std::ranges::find(tensors, key, &SignatureTensor::key);
  return found != tensors.end() ? &*found : nullptr;
}

std::string KeysOf(const std::vector<SignatureTensor>& tensors) {
  return absl::StrJoin(tensors, ", ",
                       [](std::string* text, const SignatureTensor& tensor) {
                         absl::StrAppend(text, "'", tensor.key, "'");
                       });
}

}  // namespace

absl::StatusOr<Signature> ScoringSignature(pb::Job::Step& step,
                                           const Model& model,
                                           const SessionGraph& graph) {
  Signature declared;
  step.set_signature(NameOfSignature(step, model));
  if (!step.signature().empty()) {
    const absl::StatusOr<const Signature*> found =
        FindSignature(model.signatures, step.signature());
    if (!found.ok()) return BlameField("predict.signature", found.status());
    declared = **found;
  }
  TROUPE_RETURN_IF_ERROR(NameTheRest(declared, step));
  if (step.fetch().empty())
    return SignatureOfStep(step, "predict", model, graph);

  // Some outputs need only some inputs, and any tensor may be among either.
  pb::Job::Step by_tensors = step;
  by_tensors.clear_signature();
  for (pb::Job::Input& input : *by_tensors.mutable_input()) {
    if (const SignatureTensor* known = WithKey(declared.inputs, input.name()))
      input.set_name(known->tensor);
  }
  for (std::string& fetch : *by_tensors.mutable_fetch()) {
    if (const SignatureTensor* known = WithKey(declared.outputs, fetch))
      fetch = known->tensor;
  }
  absl::StatusOr<Signature> signature =
      SignatureOfStep(by_tensors, "predict", model, graph);
  if (absl::IsNotFound(signature.status()) && !declared.outputs.empty())
    return WithSuffix(
        signature.status(),
        absl::StrCat(" (the signature takes ", KeysOf(declared.inputs),
                     " and gives ", KeysOf(declared.outputs), ")"));
  TROUPE_RETURN_IF_ERROR(signature.status());
  for (int i = 0; i < step.input_size(); ++i) {
    if (const auto* known = WithKey(declared.inputs, step.input(i).name()))
      signature->inputs[i] = *known;
  }
  for (int i = 0; i < step.fetch_size(); ++i) {
    if (const auto* known = WithKey(declared.outputs, step.fetch(i)))
      signature->outputs[i] = *known;
  }
  return signature;
}

}  // namespace troupe
