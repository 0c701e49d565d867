#include "partition/distribute/shard/follow_batch.h"

#include <algorithm>
#include <utility>

#include "partition/distribute/shard/batch_norm.h"
#include "partition/distribute/shard/effects.h"
#include "partition/distribute/shard/graph_follower.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

void GiveBatch(const Node& node, FollowerSettings& settings) {
  // It survives the usual poolings and patches.
  constexpr int64_t kMadeUpSize = 96;
  Shape dims = DeclaredShapeOf(node).dims();
  dims[0] = settings.probe.rows;
  for (int64_t& dim : dims) {
    if (dim != PartialShape::kUnknownDim) continue;
    dim = kMadeUpSize;
    settings.probe.has_made_up_sizes = true;
  }
  settings.given[&node] = {.made = node.role == NodeRole::kRecv
                                       ? Sharding::Whole()
                                       : Sharding::Rows(0),
                           .held = Sharding::Rows(0),
                           .facts = {PartialShape(std::move(dims))},
                           .depends_on_batch = true};
}

bool BodiesChangeState(const Node& node, const NestedFunctions& functions) {
  for (const std::string& name : functions.NeededBy(node)) {
    for (const auto& inner : functions.bodies().at(name).graph.nodes()) {
      if (IsStatefulRandom(*inner) || inner->traits().files == Files::kWrite ||
          (ChangesResource(*inner) && !IsFunctionalControlFlow(*inner)))
        return true;
    }
  }
  return false;
}

// Marks, by id, the nodes that work on shares, and those whose values they use.
std::vector<bool> LeadsToRows(const Graph& graph,
                              const GraphDivision& division) {
  std::vector<bool> marks(graph.size());
  std::vector<const Node*> open;
  const auto mark = [&](const Node* node) {
    if (!marks[node->id]) open.push_back(node);
    marks[node->id] = true;
  };
  for (const auto& node : graph.nodes()) {
    const Division& own = division.nodes[node->id];
    if (std::ranges::any_of(own.inputs, &Sharding::is_rows) ||
        std::ranges::any_of(own.outputs, [](const ShardedTensor& output) {
          return output.held.is_rows();
        }))
      mark(node.get());
  }
  while (!open.empty()) {
    const Node* node = open.back();
    open.pop_back();
    for (const Output& input : node->inputs) mark(input.node);
  }
  return marks;
}

// A list cannot be gathered, so the node that makes one which is wanted whole
// must be computed whole. Says whether any such node is new.
bool KeepListsWhole(const Graph& graph, const GraphDivision& division,
                    FollowerSettings& settings) {
  const size_t before = settings.kept_whole.size();
  for (const auto& node : graph.nodes()) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const Output input = node->inputs[i];
      if (input.type().dtype == DType::kVariant &&
          division.Of(input).NeedsExchange(division.nodes[node->id].inputs[i]))
        settings.kept_whole.insert(input.node);
    }
  }
  return settings.kept_whole.size() > before;
}

// Whether the work on shares uses a tensor that a node has made by turning an
// axis of the whole batch into one of another size.
bool CutsBatch(const Graph& graph, const GraphDivision& division,
               const Probe& probe) {
  const auto batch_axes = [&](const ShardedTensor& tensor) {
    return std::ranges::count_if(tensor.facts.shape.dims(), [&](int64_t size) {
      return probe.IsBatchSize(size);
    });
  };
  const std::vector<bool> leads_to_rows = LeadsToRows(graph, division);
  for (const auto& node : graph.nodes()) {
    const Division& own = division.nodes[node->id];
    for (size_t i = 0; leads_to_rows[node->id] && i < own.inputs.size(); ++i) {
      for (const ShardedTensor& output : own.outputs) {
        if (own.inputs[i].is_whole() && output.facts.shape.rank() > 0 &&
            batch_axes(output) < batch_axes(division.Of(node->inputs[i])))
          return true;
      }
    }
  }
  return false;
}

// A share's own statistics give the right gradient only if they, and their
// gradients, meet nothing of the batch but that share's rows.
bool OwnStatisticsStayApart(const Graph& graph, const GraphDivision& division) {
  const std::vector<bool> leads_to_rows = LeadsToRows(graph, division);
  for (const auto& node : graph.nodes()) {
    const Division& own = division.nodes[node->id];
    const bool takes_rows = std::ranges::any_of(own.inputs, &Sharding::is_rows);
    bool takes_own = false;
    bool takes_whole_batch = false;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const ShardedTensor& input = division.Of(node->inputs[i]);
      const bool is_summed = input.NeedsExchange(own.inputs[i]);
      if (input.of_own_statistics && is_summed && leads_to_rows[node->id])
        return false;
      takes_own |= input.of_own_statistics && !is_summed;
      takes_whole_batch |=
          input.depends_on_batch &&
          (own.inputs[i].is_whole() || input.held.is_whole()) &&
          IsFloating(node->inputs[i].type().dtype);
    }
    if (takes_own && takes_whole_batch && !takes_rows) return false;
  }
  return true;
}

// Rows that are gathered only to be fetched or stored cost no computing.
std::vector<const Node*> UndividedNodes(const Graph& graph,
                                        const GraphDivision& division) {
  std::vector<Node*> gradients;
  for (const auto& node : graph.nodes()) {
    if (IsGradientMark(*node)) gradients.push_back(node.get());
  }
  const std::vector<bool> leads_to_rows = LeadsToRows(graph, division);
  const std::vector<bool> leads_to_marks = ReachableFrom(graph, gradients);
  std::vector<const Node*> undivided;
  for (const auto& node : graph.nodes()) {
    if (IsGradientMark(*node) || WritesVariable(*node) ||
        !(leads_to_rows[node->id] || leads_to_marks[node->id]))
      continue;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const ShardedTensor& input = division.Of(node->inputs[i]);
      if (input.made.is_rows() &&
          input.NeedsExchange(division.nodes[node->id].inputs[i])) {
        undivided.push_back(node.get());
        break;
      }
    }
  }
  return undivided;
}

}  // namespace

absl::StatusOr<BatchDivision> FollowBatch(const Graph& graph,
                                          const NestedFunctions& functions,
                                          const std::vector<Node*>& batch,
                                          const KernelRegistry& kernels,
                                          bool shares_take_turns) {
  ConstantFolder folder(kernels, graph);
  FollowerSettings settings = {functions, folder, Probe::For(graph)};
  for (const Node* node : batch) {
    if (DeclaredShapeOf(*node).dims().empty())
      return InvalidArgument(node->Describe(),
                             " declares no axis of rows to divide");
    GiveBatch(*node, settings);
  }
  settings.own_statistics = BatchNormStatistics(graph);
  // Feeds may differ in length, and a loop may count the rows of the wrong one.
  if (std::ranges::count(batch, NodeRole::kRecv, &Node::role) < 2)
    settings.row_loops = RowLoops(graph, functions);
  for (const auto& node : graph.nodes()) {
    if (shares_take_turns && BodiesChangeState(*node, functions))
      settings.kept_whole.insert(node.get());
  }
  // Each further pass divides less, so this ends.
  while (true) {
    TROUPE_ASSIGN_OR_RETURN(GraphDivision division,
                            GraphFollower(graph, settings).Run());
    if (settings.row_loops.DropUndivided(division) ||
        KeepListsWhole(graph, division, settings))
      continue;
    if (Probe& probe = settings.probe;
        !probe.has_made_up_sizes && CutsBatch(graph, division, probe)) {
      probe.has_made_up_sizes = true;
      continue;
    }
    if (!settings.own_statistics || OwnStatisticsStayApart(graph, division)) {
      std::vector<const Node*> undivided = UndividedNodes(graph, division);
      return BatchDivision{std::move(division), std::move(undivided)};
    }
    settings.own_statistics.reset();
  }
}

}  // namespace troupe
