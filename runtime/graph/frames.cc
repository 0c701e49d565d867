#include "runtime/graph/frames.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

using ChildIndex = std::map<std::pair<int, std::string>, int>;

absl::StatusOr<int> ChildFrame(int parent, const std::string& name,
                               ChildIndex& children, Frames& result) {
  const auto [entry, is_new] =
      children.try_emplace({parent, name}, std::ssize(result.frames));
  if (is_new)
    result.frames.push_back({name, parent, result.frames[parent].depth + 1});
  if (result.frames.back().depth > Frames::kMaxDepth) {
    return InvalidArgument("loops are nested more than ", Frames::kMaxDepth,
                           " deep at '", name, "'");
  }
  return entry->second;
}

std::string FrameText(const Frames& result, int frame) {
  return frame == Frames::kRoot
             ? "outside any loop"
             : absl::StrCat("in the loop '", result.frames[frame].name, "'");
}

absl::Status CheckNode(const Node& node, const Frames& result) {
  const int frame = result.of_node[node.id];
  absl::Status status;
  ForEachSource(node, [&](const Node* source) {
    if (result.of_outputs[source->id] == frame) return;
    status.Update(InvalidArgument(
        node.Describe(), " is ", FrameText(result, frame), ", but its input '",
        source->name, "' is ", FrameText(result, result.of_outputs[source->id]),
        "; a value gets into a loop only by Enter, and cannot be fed there"));
  });
  if (frame == Frames::kRoot &&
      (node.role == NodeRole::kExit || node.role == NodeRole::kNextIteration)) {
    status.Update(InvalidArgument(node.Describe(), " is outside any loop"));
  }
  if (frame != Frames::kRoot && (node.role == NodeRole::kRetval ||
                                 node.attrs.Bool("client_terminated"))) {
    status.Update(InvalidArgument(
        "'", node.inputs.empty() ? node.name : node.inputs[0].name(), "' is ",
        FrameText(result, frame),
        " and cannot be fetched; fetch the loop's result"));
  }
  return status;
}

}  // namespace

absl::StatusOr<Frames> Frames::Of(const Graph& graph) {
  Frames result = {{Frame()},
                   std::vector<int>(graph.size()),
                   std::vector<int>(graph.size())};
  ChildIndex children;
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                          TopologicalOrder(graph));
  for (const Node* node : order) {
    int frame = kRoot;
    for (const std::string& name : node->attrs.Strings(kFramePathAttr)) {
      TROUPE_ASSIGN_OR_RETURN(frame, ChildFrame(frame, name, children, result));
    }
    ForEachSource(*node, [&](const Node* source) {
      if (!IsBackEdge(*source, *node))
        frame = std::max(frame, result.of_outputs[source->id]);
    });
    result.of_node[node->id] = frame;
    if (node->role == NodeRole::kEnter) {
      TROUPE_ASSIGN_OR_RETURN(
          frame, ChildFrame(frame, node->attrs.String("frame_name"), children,
                            result));
    } else if (node->role == NodeRole::kExit) {
      frame = result.frames[frame].parent;
    }
    result.of_outputs[node->id] = frame;
  }
  for (const Node* node : order)
    TROUPE_RETURN_IF_ERROR(CheckNode(*node, result));
  return result;
}

std::vector<std::string> Frames::Path(int frame) const {
  std::vector<std::string> names;
  for (; frame != kRoot; frame = frames[frame].parent)
    names.insert(names.begin(), frames[frame].name);
  return names;
}

}  // namespace troupe
