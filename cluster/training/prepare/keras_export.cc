#include "cluster/training/prepare/keras_export.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "partition/rewrite/prune_rewrite.h"
#include "runtime/io/checkpoint/checkpoint.h"

namespace troupe {
namespace {

constexpr int kNewestExportVersion = 2;

// A tensor, and the part of the graph that gives it.
struct Computation {
  CallableGraph part;
  const Node* node;  // The one that it comes from, through any Identity.
};

absl::StatusOr<Computation> ComputationOf(const SessionGraph& graph,
                                          const std::string& tensor) {
  pb::CallableOptions options;
  options.add_fetch(tensor);
  TROUPE_ASSIGN_OR_RETURN(CallableGraph part, graph.Extract(options));
  TROUPE_ASSIGN_OR_RETURN(Output value,
                          FindTensor(part.graph, part.options.fetch(0), "use"));
  while (value.node->IsIdentity()) value = value.node->inputs[0];
  return Computation{std::move(part), value.node};
}

// Whether it depends on more of the data than its shape.
bool ReadsData(const Node& root) {
  std::vector<const Node*> open = {&root};
  std::set<const Node*> seen;
  while (!open.empty()) {
    const Node* node = open.back();
    open.pop_back();
    if (IsPlaceholder(*node)) return true;
    if (node->traits().shape_only || !seen.insert(node).second) continue;
    for (const Output& input : node->inputs) open.push_back(input.node);
  }
  return false;
}

// Keras's mean metrics end by dividing a total by a count.
bool IsMeanOverRows(const Node& metric) {
  return metric.op == "DivNoNan" && ReadsData(*metric.inputs[0].node) &&
         !ReadsData(*metric.inputs[1].node);
}

// Version 1 is known only by the name under which it lists the weights.
absl::StatusOr<bool> ListsKerasWeights(const Model& model) {
  if (model.variables_prefix.empty() || !model.signatures.contains("train"))
    return false;
  TROUPE_ASSIGN_OR_RETURN(const CheckpointReader reader,
                          CheckpointReader::Open(model.variables_prefix));
  const absl::StatusOr<Tensor> objects =
      reader.Read("_CHECKPOINTABLE_OBJECT_GRAPH");
  if (absl::IsNotFound(objects.status())) return false;
  TROUPE_RETURN_IF_ERROR(objects.status());
  return objects->dtype() == DType::kString && objects->size() == 1 &&
         absl::StrContains(objects->scalar<std::string>(), "keras_weights");
}

}  // namespace

absl::StatusOr<int> KerasExportVersion(const Model& model,
                                       const SessionGraph& graph) {
  const auto format = model.signatures.find("troupe_format");
  if (format == model.signatures.end() || format->second.outputs.empty()) {
    TROUPE_ASSIGN_OR_RETURN(const bool is_export, ListsKerasWeights(model));
    return is_export ? 1 : 0;
  }
  TROUPE_ASSIGN_OR_RETURN(
      const Computation version,
      ComputationOf(graph, format->second.outputs[0].tensor));
  const Tensor value = version.node->attrs.TensorValue("value");
  if (value.dtype() != DType::kInt32 || value.size() != 1 ||
      value.scalar<int32_t>() > kNewestExportVersion)
    return FailedPrecondition(
        "it was exported by a newer Troupe, and this one reads exports up to "
        "version ",
        kNewestExportVersion, "; export it again, or use that Troupe");
  return value.scalar<int32_t>();
}

std::vector<std::string> WeightCopiers(const Model& model) {
  std::vector<std::string> copiers;
  for (const pb::NodeDef& node : model.meta_graph.graph_def().node()) {
    if (node.op() == "AssignVariableOp" && node.input_size() == 2 &&
        node.input(1) == node.input(0) + "/Initializer/ReadVariableOp")
      copiers.push_back(node.name());
  }
  return copiers;
}

absl::StatusOr<std::vector<std::string>> FaultsOfVersion1(
    const Model& model, const SessionGraph& graph,
    const Signature& evaluation) {
  std::vector<std::string> faults;
  if (!WeightCopiers(model).empty())
    faults.emplace_back(
        "it holds each weight twice, and only a job's output, not its "
        "checkpoints, has the trained weights in both places");
  if (std::ranges::any_of(model.meta_graph.graph_def().node(),
                          [](const pb::NodeDef& node) {
                            return node.op() == "VarHandleOp" &&
                                   node.name().ends_with("_average");
                          }))
    faults.emplace_back(
        "the averaged weights of use_ema will not be put in the output");
  std::vector<std::string> averaged;
  for (const SignatureTensor& output : evaluation.outputs) {
    TROUPE_ASSIGN_OR_RETURN(const Computation metric,
                            ComputationOf(graph, output.tensor));
    if (output.key != "loss" && !IsMeanOverRows(*metric.node))
      averaged.push_back(output.key);
  }
  if (!averaged.empty())
    faults.push_back(
        absl::StrCat("evaluation can only average each batch's ",
                     absl::StrJoin(averaged, ", "),
                     ", which does not give the figure for the whole data"));
  if (std::ranges::any_of(evaluation.inputs, [](const SignatureTensor& input) {
        return input.key.starts_with("y_");
      }))
    faults.emplace_back("evaluation leaves out each output's loss");
  return faults;
}

}  // namespace troupe
