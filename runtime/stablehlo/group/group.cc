#include "runtime/stablehlo/group/group.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "runtime/graph/plan_attrs.h"
#include "runtime/graph/traversal.h"
#include "runtime/stablehlo/group/choose_groups.h"

namespace troupe::hlo {
namespace {

// A reference crosses a group's edge as the handle that it is at run time.
DType CarriedType(const Output& output) {
  return output.type().is_ref ? DType::kResource : output.type().dtype;
}

// Writes the chosen groups out as graphs.
class GroupWriter {
 public:
  GroupWriter(const Graph& graph, const Frames& frames,
              const std::vector<int>& group_of)
      : graph_(graph),
        frames_(frames),
        group_of_(group_of),
        copies_(graph.size()),
        grouped_{Graph(graph.ops())} {}

  absl::StatusOr<GroupedGraph> Write(const HostReasons& reasons) {
    TROUPE_RETURN_IF_ERROR(CopyNodes(reasons));
    for (const auto& node : graph_.nodes()) {
      if (group_of_[node->id] != kNoGroup)
        TROUPE_RETURN_IF_ERROR(ConnectMember(*node));
    }
    // What crosses an edge must be known before a group's node has its types.
    for (const auto& node : graph_.nodes()) {
      for (const Output& input : node->inputs) {
        if (group_of_[input.node->id] != group_of_[node->id])
          TROUPE_RETURN_IF_ERROR(Export(input));
      }
    }
    for (auto& [number, draft] : drafts_)
      TROUPE_RETURN_IF_ERROR(AddGroupNode(draft));
    for (const auto& node : graph_.nodes()) {
      if (group_of_[node->id] == kNoGroup && copies_[node->id] != nullptr)
        ConnectOutside(*copies_[node->id], node->inputs, node->control_inputs);
    }
    for (auto& [number, draft] : drafts_) {
      ConnectOutside(*draft.node, draft.inputs, draft.control_inputs);
      grouped_.groups.push_back({draft.node, std::move(draft.body)});
    }
    return std::move(grouped_);
  }

 private:
  // The nodes that it lists are those of the graph that is being grouped.
  struct Draft {
    Graph body;
    const Node* last = nullptr;
    std::vector<Output> inputs;
    std::vector<Node*> control_inputs;
    absl::flat_hash_map<Output, Node*> stand_ins;  // For what is outside.
    absl::flat_hash_map<Output, int> outputs;
    std::vector<DType> output_types;
    Node* node = nullptr;
  };

  static absl::StatusOr<Node*> CopyInto(Graph& graph, const Node& node,
                                        bool keeps_frame) {
    NodeSpec spec = {.name = node.name, .op = node.op, .attrs = node.attrs};
    if (!keeps_frame) spec.attrs.Erase(kFramePathAttr);
    return graph.AddUnconnectedNode(std::move(spec));
  }

  // A name that no node of the graph has.
  std::string NewName(std::string name) const {
    while (graph_.Find(name) != nullptr || grouped_.graph.Find(name) != nullptr)
      name += "_";
    return name;
  }

  absl::Status CopyNodes(const HostReasons& reasons) {
    std::vector<bool> host_uses(graph_.size());
    for (const auto& node : graph_.nodes()) {
      if (group_of_[node->id] == kNoGroup)
        ForEachSource(
            *node, [&](const Node* source) { host_uses[source->id] = true; });
    }
    for (const auto& node : graph_.nodes()) {
      Node*& copy = copies_[node->id];
      if (const int group = group_of_[node->id]; group != kNoGroup) {
        Draft& draft = drafts_.try_emplace(group, Draft{Graph(graph_.ops())})
                           .first->second;
        draft.last = node.get();
        TROUPE_ASSIGN_OR_RETURN(copy, CopyInto(draft.body, *node, false));
      } else if (!IsFreeConstant(*node) || host_uses[node->id]) {
        TROUPE_ASSIGN_OR_RETURN(copy, CopyInto(grouped_.graph, *node, true));
        if (node->traits().directs == Directive::kReadBatch &&
            !host_uses[node->id])
          copy->attrs.Set(kPrefetchAttr, AttrValue::Bool(true));
        if (!reasons[node->id].value_or("").empty())
          copy->attrs.Set(kOnHostAttr, AttrValue::String(*reasons[node->id]));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ConnectMember(const Node& node) {
    const int group = group_of_[node.id];
    Draft& draft = drafts_.at(group);
    Node& copy = *copies_[node.id];
    for (const Output& input : node.inputs) {
      if (group_of_[input.node->id] == group) {
        copy.inputs.push_back({copies_[input.node->id], input.index});
        continue;
      }
      Node*& stand_in = draft.stand_ins[input];
      if (stand_in == nullptr) {
        TROUPE_ASSIGN_OR_RETURN(stand_in,
                                IsFreeConstant(*input.node)
                                    ? CopyInto(draft.body, *input.node, false)
                                    : AddArg(draft, input));
      }
      copy.inputs.push_back({stand_in, 0});
    }
    for (Node* source : node.control_inputs) {
      if (group_of_[source->id] == group) {
        copy.control_inputs.push_back(copies_[source->id]);
      } else if (!IsFreeConstant(*source)) {
        draft.control_inputs.push_back(source);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Node*> AddPort(Draft& draft, const char* op, size_t index,
                                const Output& carried) {
    Attributes attrs;
    attrs.Set("T", AttrValue::Type(CarriedType(carried)));
    attrs.Set("index", AttrValue::Int(static_cast<int64_t>(index)));
    return draft.body.AddUnconnectedNode(
        {.name = NewName(absl::StrCat("group/", op, index)),
         .op = op,
         .attrs = attrs});
  }

  absl::StatusOr<Node*> AddArg(Draft& draft, const Output& input) {
    TROUPE_ASSIGN_OR_RETURN(Node * arg,
                            AddPort(draft, "_Arg", draft.inputs.size(), input));
    if (input.node->traits().large_constant ||
        (input.node->role == NodeRole::kArg &&
         input.node->attrs.Bool(kConstantArgAttr)))
      arg->attrs.Set(kConstantArgAttr, AttrValue::Bool(true));
    draft.inputs.push_back(input);
    return arg;
  }

  absl::Status Export(const Output& output) {
    if (group_of_[output.node->id] == kNoGroup) return absl::OkStatus();
    Draft& draft = drafts_.at(group_of_[output.node->id]);
    const size_t index = draft.outputs.size();
    if (!draft.outputs.try_emplace(output, index).second)
      return absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(Node * result,
                            AddPort(draft, "_Retval", index, output));
    result->inputs = {{copies_[output.node->id], output.index}};
    draft.output_types.push_back(CarriedType(output));
    return absl::OkStatus();
  }

  absl::Status AddGroupNode(Draft& draft) {
    std::vector<DType> input_types;
    for (const Output& input : draft.inputs)
      input_types.push_back(CarriedType(input));
    Attributes attrs;
    attrs.Set("Tin", AttrValue::Types(input_types));
    attrs.Set("Tout", AttrValue::Types(draft.output_types));
    if (const int frame = frames_.of_node[draft.last->id];
        frame != Frames::kRoot && draft.inputs.empty() &&
        draft.control_inputs.empty())
      attrs.Set(kFramePathAttr, AttrValue::Strings(frames_.Path(frame)));
    TROUPE_ASSIGN_OR_RETURN(draft.node,
                            grouped_.graph.AddUnconnectedNode(
                                {.name = NewName(draft.last->name + "/group"),
                                 .op = "_DeviceGroup",
                                 .attrs = attrs}));
    return absl::OkStatus();
  }

  Node* Outside(const Node& node) {
    const int group = group_of_[node.id];
    return group == kNoGroup ? copies_[node.id] : drafts_.at(group).node;
  }

  void ConnectOutside(Node& node, const std::vector<Output>& inputs,
                      const std::vector<Node*>& control_inputs) {
    for (const Output& input : inputs) {
      const int group = group_of_[input.node->id];
      node.inputs.push_back(
          {Outside(*input.node),
           group == kNoGroup ? input.index : drafts_.at(group).outputs[input]});
    }
    absl::flat_hash_set<Node*> seen;
    for (const Node* source : control_inputs) {
      if (seen.insert(Outside(*source)).second)
        node.control_inputs.push_back(Outside(*source));
    }
  }

  const Graph& graph_;
  const Frames& frames_;
  const std::vector<int>& group_of_;
  std::vector<Node*> copies_;  // By id: in a body, or outside.
  std::map<int, Draft, std::greater<>>
      drafts_;  // The first to run comes first.
  GroupedGraph grouped_;
};

}  // namespace

absl::StatusOr<GroupedGraph> GroupOps(const Graph& graph,
                                      const GroupOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(const Frames frames, Frames::Of(graph));
  TROUPE_ASSIGN_OR_RETURN(HostReasons reasons, FindHostNodes(graph, options));
  std::vector<int> group_of;
  do {
    TROUPE_ASSIGN_OR_RETURN(
        group_of, ChooseGroups(graph, frames, reasons, options.is_partial));
  } while (KeepListsWhole(graph, group_of, reasons));
  return GroupWriter(graph, frames, group_of).Write(reasons);
}

}  // namespace troupe::hlo
