// Building a Dataflow from a graph.

#include <algorithm>

#include "runtime/executor/dataflow.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/plan_attrs.h"
#include "runtime/graph/traversal.h"
#include "runtime/kernels/queue/waiting_kernel.h"

namespace troupe {
namespace {

// Marks, by id, the nodes that read a tensor's shape, and those that work out
// integers from such sizes.
std::vector<bool> NodesThatGiveSizes(const Graph& graph) {
  std::vector<bool> gives_sizes(graph.size());
  for (const auto& node : graph.nodes()) {
    gives_sizes[node->id] =
        node->role == NodeRole::kOrdinary && !node->inputs.empty() &&
        !node->output_types.empty() && IsInteger(node->output_types[0].dtype) &&
        (node->traits().shape_only || gives_sizes[node->inputs[0].node->id]);
  }
  return gives_sizes;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Dataflow>> Dataflow::Bind(
    const Graph& graph, const std::string& scope, FunctionSource& source,
    Outbox* outbox) {
  TROUPE_ASSIGN_OR_RETURN(const Frames frames, Frames::Of(graph));
  std::unique_ptr<Dataflow> flow(new Dataflow(source, outbox));
  // Units point into these arrays, so they must never grow again.
  size_t slots = 0;
  size_t edges = 0;
  for (const auto& node : graph.nodes()) {
    slots += node->inputs.size() + node->output_types.size();
    edges += node->inputs.size() + node->control_inputs.size();
  }
  flow->units_.reserve(graph.size());
  flow->slots_.resize(slots);
  flow->slot_types_.reserve(slots);
  flow->kernel_inputs_.reserve(slots);
  flow->edges_.reserve(edges);
  for (const auto& node : graph.nodes())
    TROUPE_RETURN_IF_ERROR(flow->BindUnit(*node, scope));
  if (std::ranges::any_of(flow->units_, &Unit::may_wait)) {
    for (Unit& unit : flow->units_) {
      if (unit.node->traits().calls != Calls::kNothing) unit.urgency = kCall;
    }
  }
  flow->BindLoops(frames);
  flow->BindEdges(graph);
  TROUPE_RETURN_IF_ERROR(flow->BindTransfers(graph));
  return flow;
}

absl::Status Dataflow::BindUnit(const Node& node, const std::string& scope) {
  Unit& unit = units_.emplace_back();
  unit.node = &node;
  unit.role = node.role;
  unit.may_wait = MayWait(node.op);
  unit.urgency = UpdatesVariable(node) ? kUpdate : kNormal;
  unit.in_edges =
      static_cast<int>(node.inputs.size() + node.control_inputs.size());
  unit.is_constant = node.attrs.Bool("is_constant");
  unit.port = static_cast<int>(node.attrs.Int(
      node.role == NodeRole::kSend || node.role == NodeRole::kRecv ? kEdgeAttr
                                                                   : "index"));
  unit.peer = static_cast<int>(node.attrs.Int(kPeerAttr));

  unit.inputs =
      absl::MakeSpan(slots_.data() + slot_types_.size(), node.inputs.size());
  unit.outputs = absl::MakeSpan(unit.inputs.end(), node.output_types.size());
  slot_types_.resize(slot_types_.size() + node.inputs.size());
  const DType* output_types = slot_types_.data() + slot_types_.size();
  for (const PortType& type : node.output_types)
    slot_types_.push_back(RuntimeType(type));

  if (node.role != NodeRole::kOrdinary && node.role != NodeRole::kConst)
    return absl::OkStatus();
  const size_t first_input = kernel_inputs_.size();
  for (Tensor& input : unit.inputs)
    kernel_inputs_.push_back({&input, /*last_use=*/true});
  unit.context.emplace(absl::MakeConstSpan(kernel_inputs_).subspan(first_input),
                       unit.outputs, output_types,
                       source_.program.device->host(), source_.stop);
  TROUPE_ASSIGN_OR_RETURN(unit.kernel, source_.MakeKernel(node, scope));
  return absl::OkStatus();
}

void Dataflow::BindLoops(const Frames& frames) {
  loops_.resize(frames.frames.size());
  for (int index = 1; index < std::ssize(loops_); ++index) {
    loops_[index].parent = frames.frames[index].parent;
    loops_[loops_[index].parent].children.push_back(index);
  }
  // Ready nodes are taken last first, so this starts with the graph's first.
  for (auto unit = units_.rbegin(); unit != units_.rend(); ++unit) {
    unit->loop = frames.of_node[unit->node->id];
    unit->inner_loop = frames.of_outputs[unit->node->id];
    Loop& loop = loops_[unit->loop];
    loop.units.push_back(&*unit);
    if (unit->role == NodeRole::kEnter)
      loops_[unit->inner_loop].enters.push_back(&*unit);
    if (unit->role == NodeRole::kNextIteration)
      loop.next_iterations.push_back(&*unit);
    if (unit->role == NodeRole::kExit) loop.exits.push_back(&*unit);
  }
}

void Dataflow::BindEdges(const Graph& graph) {
  const auto consumers = ConsumersOf(graph);
  for (Unit& unit : units_) {
    const size_t first = edges_.size();
    std::vector<Edge*> last_reader(unit.outputs.size());
    for (const Consumer& consumer : consumers[unit.node->id]) {
      Edge& edge = edges_.emplace_back(Edge{&units_[consumer.node->id]});
      if (consumer.input == Consumer::kControl) continue;
      const int output = consumer.node->inputs[consumer.input].index;
      edge.value = &unit.outputs[output];
      edge.slot = &edge.target->inputs[consumer.input];
      last_reader[output] = &edge;
    }
    for (Edge* edge : last_reader) {
      if (edge != nullptr) edge->last_use = true;
    }
    unit.edges = absl::MakeConstSpan(edges_).subspan(first);
  }
}

absl::Status Dataflow::BindTransfers(const Graph& graph) {
  std::vector<Node*> sends_to_workers;
  for (Unit& unit : units_) {
    if (unit.role != NodeRole::kSend && unit.role != NodeRole::kRecv) continue;
    if (outbox_ == nullptr || unit.node->attrs.Find(kEdgeAttr) == nullptr ||
        unit.port < 0) {
      return InvalidArgument(unit.node->Describe(),
                             " is a transfer that no plan made");
    }
    if (unit.role == NodeRole::kSend) {
      if (unit.peer != kClientPeer)
        sends_to_workers.push_back(graph.node(unit.node->id));
    } else {
      recv_of_edge_.resize(
          std::max<size_t>(recv_of_edge_.size(), unit.port + 1));
      recv_of_edge_[unit.port] = &unit;
    }
  }
  // A pipeline's triggers put all of one microbatch before the next one's
  // sends. What another stage needs of this one should still go first.
  const std::vector<bool> leads_to_send = ReachableFrom(
      graph, sends_to_workers,
      [](const Node& node) { return node.role != NodeRole::kControlTrigger; });
  // A tensor's sizes go in the same message as the tensor. In a later one they
  // would be read only when the receiver had nothing else to do.
  const std::vector<bool> gives_sizes = NodesThatGiveSizes(graph);
  for (Unit& unit : units_) {
    if (unit.role == NodeRole::kSend ||
        (leads_to_send[unit.node->id] && gives_sizes[unit.node->id])) {
      unit.urgency = kSend;
    } else if (unit.urgency == kNormal && leads_to_send[unit.node->id]) {
      unit.urgency = kLeadsToSend;
    }
  }
  return absl::OkStatus();
}

}  // namespace troupe
