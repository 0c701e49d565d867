#include "partition/replicate_analysis.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "partition/place.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

using Kind = Exchange::Kind;

constexpr char kMarkScope[] = "troupe_all_reduce";

// TensorFlow numbers a scope that is entered again.
bool IsMark(const Node& node) {
  if (node.op != "Identity" || !absl::StrContains(node.name, kMarkScope))
    return false;
  std::vector<absl::string_view> scopes = absl::StrSplit(node.name, '/');
  scopes.pop_back();
  return std::ranges::any_of(scopes, [](absl::string_view scope) {
    return absl::ConsumePrefix(&scope, kMarkScope) &&
           scope.find_first_not_of("_0123456789") == absl::string_view::npos;
  });
}

bool WritesVariable(const Node& node) {
  return !node.input_types.empty() && CarriesHandle(node.input_types[0]) &&
         !node.op.starts_with("TensorArray") &&
         (absl::StrContains(node.op, "Assign") ||
          absl::StrContains(node.op, "Apply") ||
          absl::StrContains(node.op, "Scatter"));
}

bool AppliesGradient(const Node& node) {
  return WritesVariable(node) && absl::StrContains(node.op, "Apply");
}

bool Accumulates(const Node& node) {
  return absl::StrContains(node.op, "Add") ||
         absl::StrContains(node.op, "Sub") || AppliesGradient(node);
}

bool IsBatch(const Node& node) {
  if (node.op == "_ReadBatch") return node.attrs.Bool("training");
  if (node.role != NodeRole::kRecv) return false;
  const PartialShape shape = node.attrs.Shape("_shape");
  return !shape.has_rank() ||
         (shape.rank() > 0 && shape.dims()[0] == PartialShape::kUnknownDim);
}

bool TouchesFiles(const Node& node) {
  return node.op == "RestoreV2" || node.op == "SaveV2" ||
         node.op == "MergeV2Checkpoints" || node.op == "ReadFile" ||
         node.op == "WriteFile";
}

class Analyzer {
 public:
  Analyzer(const Graph& graph, std::vector<Node*> order, Frames frames)
      : graph_(graph), order_(std::move(order)), frames_(std::move(frames)) {
    result_.differs.resize(graph.size());
    result_.shared.resize(graph.size());
  }

  absl::StatusOr<ReplicaAnalysis> Run() {
    std::vector<Node*> gradients;
    for (const auto& node : graph_.nodes()) {
      if (IsMark(*node)) gradients.push_back(node.get());
    }
    const bool has_marks = !gradients.empty();
    for (Node* node : order_) {
      if (!has_marks && AppliesGradient(*node)) gradients.push_back(node);
    }
    result_.trains = !gradients.empty();
    if (result_.trains) {
      FindDifferences(ReachableFrom(graph_, gradients));
      ClassifyMarks();
    }
    for (Node* node : order_) {
      if (!result_.trains && node->op == "_ReadBatch" && IsBatch(*node)) {
        return InvalidArgument(
            "the model has no gradients that replicas can average: no Apply* "
            "op, and no Identity in the name scope '",
            kMarkScope,
            "', outside tf.cond and tf.while_loop. Export it with "
            "troupe.keras.export_training, or pass each gradient through "
            "tf.identity under tf.name_scope(\"",
            kMarkScope, "\"), or set replicas: 1");
      }
      result_.shared[node->id] = IsShared(*node);
      TROUPE_RETURN_IF_ERROR(AddExchanges(*node));
    }
    AssignRounds();
    return std::move(result_);
  }

 private:
  bool Differs(Output value) const { return result_.differs[value.node->id]; }

  bool IsShared(const Node& node) const {
    if (node.role == NodeRole::kRecv || node.role == NodeRole::kSend ||
        node.op == "_CountSteps")
      return true;
    return (IsStatefulRandom(node) || TouchesFiles(node)) &&
           !result_.differs[node.id] &&
           frames_.of_node[node.id] == Frames::kRoot;
  }

  // Random numbers that shape the gradients, as dropout's do, are each
  // replica's own.
  void FindDifferences(const std::vector<bool>& before_gradients) {
    // A loop's back edge may take another pass.
    for (bool changed = true; std::exchange(changed, false);) {
      for (const Node* node : order_) {
        if (result_.differs[node->id] || IsMark(*node) || WritesVariable(*node))
          continue;
        const bool is_random = IsStatefulRandom(*node) || SeedInput(*node);
        if (IsBatch(*node) || (is_random && before_gradients[node->id]) ||
            std::ranges::any_of(node->inputs,
                                [&](Output input) { return Differs(input); })) {
          result_.differs[node->id] = true;
          changed = true;
        }
      }
    }
  }

  // tf.identity of a sparse gradient marks its values and then its indices.
  void ClassifyMarks() {
    const Node* values = nullptr;
    for (const auto& node : graph_.nodes()) {
      if (!IsMark(*node)) continue;
      const DType dtype = node->output_types[0].dtype;
      mark_kinds_[node.get()] = IsFloating(dtype) ? Kind::kMean : Kind::kFirst;
      if (IsInteger(dtype) && values != nullptr && Differs(node->inputs[0])) {
        mark_kinds_[values] = Kind::kWeightedRows;
        mark_kinds_[node.get()] = Kind::kRows;
      }
      values = IsFloating(dtype) ? node.get() : nullptr;
    }
  }

  absl::Status AddExchanges(Node& node) {
    const size_t before = result_.exchanges.size();
    if (const auto mark = mark_kinds_.find(&node); mark != mark_kinds_.end()) {
      if (Differs(node.inputs[0]) || mark->second == Kind::kWeightedRows)
        result_.exchanges.push_back({&node, 0, mark->second});
    } else if (WritesVariable(node)) {
      TROUPE_RETURN_IF_ERROR(AddWrite(node));
    } else if (node.op.starts_with("LookupTable") && ChangesResource(node) &&
               result_.differs[node.id]) {
      return Unimplemented(node.Describe(),
                           " would give each replica's table other entries; "
                           "keep them in a variable, or use one replica");
    }
    if (result_.exchanges.size() == before ||
        frames_.of_node[node.id] == Frames::kRoot)
      return absl::OkStatus();
    return Unimplemented(node.Describe(),
                         " needs a value from every replica inside a loop; "
                         "move it out of the loop, or use one replica");
  }

  absl::Status AddWrite(Node& node) {
    const std::optional<int> indices = InputNamed(node, "indices");
    std::optional<int> rows;
    if (indices && Differs(node.inputs[*indices])) {
      rows = InputNamed(node, AppliesGradient(node) ? "grad" : "updates");
      if (!rows || !Differs(node.inputs[*rows]))
        return InvalidArgument(
            node.Describe(),
            " gets the same values but other indices on each replica; pass the "
            "whole IndexedSlices through tf.identity, and not only its values");
    }
    for (int input = 1; input < std::ssize(node.inputs); ++input) {
      if (!Differs(node.inputs[input]) ||
          CarriesHandle(node.input_types[input]))
        continue;
      const DType dtype = node.input_types[input].dtype;
      Kind kind =
          IsFloating(dtype) ? Kind::kMean
          : IsInteger(dtype) && Accumulates(node) && !AppliesGradient(node)
              ? Kind::kSum
              : Kind::kFirst;
      if (input == indices) kind = Kind::kRows;
      if (input == rows)
        kind = IsFloating(dtype) && Accumulates(node) ? Kind::kWeightedRows
                                                      : Kind::kRows;
      result_.exchanges.push_back({&node, input, kind});
    }
    return absl::OkStatus();
  }

  void AssignRounds() {
    std::vector<int> rounds(graph_.size());
    std::vector<bool> may_be_dead(graph_.size());
    auto next = result_.exchanges.begin();
    for (const Node* node : order_) {
      may_be_dead[node->id] = node->role == NodeRole::kSwitch;
      ForEachSource(*node, [&](const Node* source) {
        rounds[node->id] = std::max(rounds[node->id], rounds[source->id]);
        if (may_be_dead[source->id]) may_be_dead[node->id] = true;
      });
      for (; next != result_.exchanges.end() && next->consumer == node;
           ++next) {
        const int source = next->source().node->id;
        if (!may_be_dead[source]) next->round = rounds[source];
        rounds[node->id] = std::max(rounds[node->id], rounds[source] + 1);
      }
    }
  }

  const Graph& graph_;
  const std::vector<Node*> order_;
  const Frames frames_;
  absl::flat_hash_map<const Node*, Kind> mark_kinds_;
  ReplicaAnalysis result_;
};

}  // namespace

absl::StatusOr<ReplicaAnalysis> ReplicaAnalysis::Of(const Graph& graph) {
  TROUPE_ASSIGN_OR_RETURN(std::vector<Node*> order, TopologicalOrder(graph));
  TROUPE_ASSIGN_OR_RETURN(Frames frames, Frames::Of(graph));
  return Analyzer(graph, std::move(order), std::move(frames)).Run();
}

bool ChangesResource(const Node& node) {
  constexpr const char* kReaders[] = {
      "DisableCopyOnRead", "Identity",        "IsVariableInitialized",
      "LookupTableExport", "LookupTableFind", "LookupTableSize",
      "ReadVariableOp",    "ResourceGather",  "VarIsInitializedOp",
      "VariableShape"};
  return node.role == NodeRole::kOrdinary &&
         std::ranges::any_of(node.input_types, CarriesHandle) &&
         std::ranges::none_of(kReaders, [&](const char* reader) {
           return node.op.starts_with(reader);
         });
}

bool IsStatefulRandom(const Node& node) {
  return node.schema != nullptr && node.schema->is_stateful &&
         node.schema->FindAttr("seed2") != nullptr;
}

std::optional<int> SeedInput(const Node& node) {
  if (!node.op.starts_with("Stateless")) return std::nullopt;
  const std::optional<int> seed = InputNamed(node, "seed");
  return seed ? seed : InputNamed(node, "key");
}

std::optional<int> InputNamed(const Node& node, absl::string_view name) {
  if (node.schema == nullptr) return std::nullopt;
  int index = 0;
  for (const ArgSchema& argument : node.schema->inputs) {
    if (argument.name == name) return index;
    index += argument.Length(node.attrs);
  }
  return std::nullopt;
}

}  // namespace troupe
