#include <algorithm>

#include "runtime/graph/frames.h"
#include "runtime/graph/gradients/call_rules.h"
#include "runtime/graph/gradients/define_function.h"

namespace troupe {
namespace {

// Reads one frame as a While, whose variables are the Merges and then the
// constant Enters.
class FrameLoop {
 public:
  FrameLoop(const Frames& frames, int frame, BackwardPass& pass)
      : frames_(frames), frame_(frame), pass_(pass), build_(pass.build()) {}

  absl::Status Supersede() {
    TROUPE_RETURN_IF_ERROR(FindParts());
    FunctionOutline cond;
    FunctionOutline body;
    NodeSpec loop = {.op = "While", .device = loop_cond_->device};
    const auto add_variable = [&](Node* value, Node* enter, Output next) {
      cond.AddArgument({value, 0});
      body.results.push_back(next);
      loop.inputs.push_back(enter->inputs[0]);
      loop.control_inputs.insert(loop.control_inputs.end(),
                                 enter->control_inputs.begin(),
                                 enter->control_inputs.end());
    };
    for (Node* merge : merges_) {
      const bool enters_first = merge->inputs[0].node->role == NodeRole::kEnter;
      Node* enter = merge->inputs[enters_first ? 0 : 1].node;
      Node* next = merge->inputs[enters_first ? 1 : 0].node;
      if (enter->role != NodeRole::kEnter || enter->attrs.Bool("is_constant"))
        return Irregular(*merge);
      add_variable(merge, enter, next->inputs[0]);
      body.effects.insert(body.effects.end(), next->control_inputs.begin(),
                          next->control_inputs.end());
    }
    for (Node* enter : constants_) add_variable(enter, enter, {enter, 0});
    cond.results = loop_cond_->inputs;
    cond.effects = loop_cond_->control_inputs;
    body.types = cond.types;
    body.arguments = cond.arguments;

    std::vector<Output> originals;
    std::vector<int> places;
    for (Node* fork : switches_) {
      const auto variable = cond.arguments.find(fork->inputs[0]);
      if (variable == cond.arguments.end() || !fork->control_inputs.empty())
        return Irregular(*fork);
      body.arguments[{fork, 1}] = variable->second;
    }
    for (Node* exit : exits_) {
      const Output left = exit->inputs[0];
      if (left.index != 0 || exit->output_types[0].is_ref ||
          std::ranges::count(switches_, left.node) == 0)
        return Irregular(*exit);
      originals.push_back({exit, 0});
      places.push_back(cond.arguments.at(left.node->inputs[0]));
    }
    TROUPE_RETURN_IF_ERROR(CheckApart(cond, body));

    build_.Follow(*loop_cond_);
    const std::string& name = frames_.frames[frame_].name;
    loop.attrs.Set("cond", AttrValue::Function(
                               DefineFunction(cond, name + "_cond", build_)));
    loop.attrs.Set("body", AttrValue::Function(
                               DefineFunction(body, name + "_body", build_)));
    const Output whole = build_.Add(std::move(loop));
    std::vector<Output> copies;
    for (const int place : places) copies.push_back(build_.Pick(whole, place));
    pass_.Supersede(originals, copies, nullptr);
    return build_.status();
  }

 private:
  absl::Status Irregular(const Node& node) const {
    return Unimplemented("cannot differentiate the loop '",
                         frames_.frames[frame_].name,
                         "': a While could not do "
                         "what ",
                         node.Describe(), " does there");
  }

  absl::Status FindParts() {
    // The nodes that were added since the frames were found are outside them.
    for (int id = 0; id < std::ssize(frames_.of_node); ++id) {
      Node* node = build_.graph().node(id);
      if (node->role == NodeRole::kEnter && frames_.of_outputs[id] == frame_ &&
          node->attrs.Bool("is_constant"))
        constants_.push_back(node);
      if (frames_.of_node[id] != frame_) continue;
      if (node->traits().loop_condition) {
        if (loop_cond_ != nullptr) return Irregular(*node);
        loop_cond_ = node;
      } else if (node->role == NodeRole::kExit) {
        exits_.push_back(node);
      } else if (node->role == NodeRole::kSwitch &&
                 node->inputs[1].node->traits().loop_condition) {
        switches_.push_back(node);
      } else if (node->role == NodeRole::kMerge &&
                 std::ranges::any_of(node->inputs, [](const Output& input) {
                   return input.node->role == NodeRole::kNextIteration;
                 })) {
        if (node->inputs.size() != 2 || node->output_types[0].is_ref)
          return Irregular(*node);
        merges_.push_back(node);
      }
    }
    return loop_cond_ != nullptr ? absl::OkStatus() : Irregular(*exits_[0]);
  }

  // Each function must lie in the loop, and none of its nodes may run twice if
  // that could be seen.
  absl::Status CheckApart(const FunctionOutline& cond,
                          const FunctionOutline& body) const {
    std::vector<bool> seen(frames_.of_node.size());
    for (const FunctionOutline* part : {&cond, &body}) {
      for (const Node* node : NodesOf(*part)) {
        const bool is_stateful =
            node->schema == nullptr || node->schema->is_stateful;
        if (frames_.of_node[node->id] == Frames::kRoot || node == loop_cond_ ||
            (seen[node->id] && is_stateful))
          return Irregular(*node);
        seen[node->id] = true;
        for (size_t i = 0; i < node->input_types.size(); ++i) {
          if (node->input_types[i].is_ref &&
              part->arguments.contains(node->inputs[i]))
            return Irregular(*node);
        }
      }
    }
    return absl::OkStatus();
  }

  const Frames& frames_;
  const int frame_;
  BackwardPass& pass_;
  GradientBuilder& build_;
  Node* loop_cond_ = nullptr;
  std::vector<Node*> merges_;
  std::vector<Node*> constants_;
  std::vector<Node*> switches_;
  std::vector<Node*> exits_;
};

}  // namespace

absl::Status SupersedeFrameLoops(absl::Span<Node* const> exits,
                                 BackwardPass& pass) {
  TROUPE_ASSIGN_OR_RETURN(const Frames frames,
                          Frames::Of(pass.build().graph()));
  std::vector<bool> is_done(frames.frames.size());
  for (const Node* exit : exits) {
    const int frame = frames.of_node[exit->id];
    if (frames.of_outputs[exit->id] != Frames::kRoot || is_done[frame])
      continue;
    is_done[frame] = true;
    TROUPE_RETURN_IF_ERROR(FrameLoop(frames, frame, pass).Supersede());
  }
  return absl::OkStatus();
}

}  // namespace troupe
