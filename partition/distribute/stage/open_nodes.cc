#include "partition/distribute/stage/open_nodes.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "partition/distribute/stage/crowding.h"
#include "partition/distribute/stage/estimate.h"
#include "partition/distribute/stage/function_contents.h"
#include "partition/rewrite/joins.h"
#include "runtime/graph/shards.h"

namespace troupe {
namespace {

// An optimizer's arithmetic needs several tensors of a variable's size at once.
constexpr double kCopiesInUpdate = 4;
// No optimizer computes more steps than this between a variable and a
// conditional.
constexpr int kMostSteps = 8;

// The variables behind a node's inputs.
struct Taken {
  double bytes = 0;
  double bytes_computed_with = 0;  // Of those that it takes only a function of.
  bool is_divided = false;
};

Taken VariablesTakenBy(const Node& node) {
  Taken taken;
  std::set<const Node*> seen;
  std::vector<std::pair<const Node*, int>>
      open;  // With the steps of arithmetic since.
  for (const Output& input : node.inputs) open.emplace_back(input.node, 0);
  while (!open.empty()) {
    const auto [source, steps] = open.back();
    open.pop_back();
    if (!seen.insert(source).second) continue;
    (steps == 0 ? taken.bytes : taken.bytes_computed_with) +=
        StateBytes(*source);
    taken.is_divided |= Shards::Of(source->attrs).has_value();
    if (PassesOnUnchanged(*source) || source->traits().reads == Reads::kValue) {
      open.emplace_back(source->inputs[0].node, steps);
    } else if (source->traits().is_elementwise() && steps < kMostSteps) {
      for (const Output& input : source->inputs)
        open.emplace_back(input.node, steps + 1);
    }
  }
  return taken;
}

}  // namespace

ShouldOpen OpenWhatCannotFit(const Graph& graph, const DeviceSet& devices,
                             const Splitting& splitting) {
  const bool is_split = splitting.is_wanted();
  const double part =
      is_split ? TotalStateBytes(graph) / std::max(splitting.stages, 2) : 0;
  return
      [is_split, part, memory = LeastMemory(devices),
       contents = std::make_shared<ContentsReader>(graph)](const Node& node) {
        if (IsJoin(node)) return is_split;
        const Taken taken = VariablesTakenBy(node);
        if (taken.is_divided || taken.bytes > memory) return true;
        if (!is_split || IsWhile(node)) return false;
        return taken.bytes_computed_with >
                   std::min(part, memory) / kCopiesInUpdate ||
               (taken.bytes > part && contents->Of(node).writes_variables);
      };
}

}  // namespace troupe
