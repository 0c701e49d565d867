#include "partition/distribute/cut/spread_loops.h"

#include <set>

#include "partition/rewrite/node_builder.h"
#include "partition/rewrite/repeat_steps.h"
#include "runtime/graph/frames.h"

namespace troupe {
namespace {

struct Loop {
  std::set<std::string> devices;
  std::vector<Node*> predicates;
  bool repeats = false;
};

absl::Status Spread(Graph& graph, const std::string& name, const Loop& loop) {
  if (loop.predicates.size() != 1) {
    return InvalidArgument(
        "the loop '", name,
        "' spans devices, so it needs one LoopCond, but it has ",
        loop.predicates.size());
  }
  const Output predicate = {loop.predicates[0], 0};
  NodeBuilder build(graph, predicate.node->name);
  for (const std::string& device : loop.devices) {
    Node* branch = build.Add(
        {.op = "Switch", .inputs = {predicate, predicate}, .device = device});
    Node* next = build.Add(
        {.op = "NextIteration", .inputs = {{branch, 1}}, .device = device});
    if (device != predicate.node->device) {
      build.Add({.name = "started",
                 .op = "NoOp",
                 .device = predicate.node->device,
                 .control_inputs = {next}});
    }
  }
  return build.status();
}

}  // namespace

absl::Status SpreadLoops(Graph& graph) {
  TROUPE_ASSIGN_OR_RETURN(const Frames frames, Frames::Of(graph));
  std::vector<Loop> loops(frames.frames.size());
  for (const auto& node : graph.nodes()) {
    Loop& loop = loops[frames.of_node[node->id]];
    loop.devices.insert(node->device);
    loops[frames.of_outputs[node->id]].devices.insert(node->device);
    if (node->traits().loop_condition) loop.predicates.push_back(node.get());
    loop.repeats |= node->role == NodeRole::kNextIteration &&
                    !node->attrs.Bool(kSelfPacedAttr);
  }
  // Inner loops first: a device that is in a loop is in those around it.
  for (size_t index = loops.size() - 1; index > Frames::kRoot; --index) {
    const Loop& loop = loops[index];
    loops[frames.frames[index].parent].devices.insert(loop.devices.begin(),
                                                      loop.devices.end());
    if (loop.repeats && loop.devices.size() > 1)
      TROUPE_RETURN_IF_ERROR(Spread(graph, frames.frames[index].name, loop));
  }
  return absl::OkStatus();
}

}  // namespace troupe
