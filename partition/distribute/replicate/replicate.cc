#include "partition/distribute/replicate/replicate.h"

#include <algorithm>
#include <map>
#include <utility>

#include "partition/distribute/replicate/average_steps.h"
#include "partition/distribute/replicate/copy_nodes.h"
#include "partition/distribute/replicate/divide_batch.h"
#include "partition/distribute/replicate/divide_variables.h"
#include "partition/distribute/replicate/exchanges.h"
#include "partition/distribute/replicate/microbatches.h"
#include "partition/distribute/shard/effects.h"
#include "partition/distribute/shard/follow_batch.h"
#include "runtime/core/share.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/plan_attrs.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

bool HasEffect(const Node& node) {
  return ChangesResource(node) ||
         (node.schema != nullptr && node.schema->is_stateful &&
          node.output_types.empty());
}

// Each replica fills its own table from a file.
bool OnlyTouchesFiles(const Node& node) {
  return node.traits().files != Files::kNone && !ChangesResource(node);
}

bool IsOpenFeed(const Node& node) {
  const PartialShape shape = node.attrs.Shape("_shape");
  return node.role == NodeRole::kRecv && shape.rank() > 0 &&
         shape.dims()[0] == PartialShape::kUnknownDim &&
         node.output_types[0].dtype != DType::kVariant;
}

// The nodes whose rows are to be divided.
std::vector<Node*> BatchOf(const Graph& graph) {
  const bool has_gradients =
      std::ranges::any_of(graph.nodes(), [](const auto& node) {
        return IsGradientMark(*node) || AppliesGradient(*node);
      });
  std::vector<Node*> batch;
  for (const auto& node : graph.nodes()) {
    if (Directs(*node, Directive::kReadBatch)
            ? node->attrs.String("division") != kDivideNothing
            : has_gradients && IsOpenFeed(*node))
      batch.push_back(node.get());
  }
  return batch;
}

// Within a loop or a body replica 0 cannot draw for all. So each has a stream
// with the same seeds, which no plan of fewer replicas advances.
void DrawAlike(Node& node, const std::string& scope) {
  if (IsStatefulRandom(node) && !node.attrs.Bool(kOwnDrawsAttr))
    node.attrs.Set(kStreamAttr, AttrValue::String(absl::StrCat(
                                    "all_replicas/", scope, node.name)));
}

// Gives an If, Case or While bodies of its own, whose streams are in `scope`.
void DrawApart(Node& node, const std::string& scope,
               NestedFunctions& functions) {
  std::map<std::string, std::string> copies;
  for (const std::string& name : functions.NeededBy(node))
    copies[name] =
        functions.Add(scope + name, CloneBody(functions.bodies().at(name)));
  const auto call_copies = [&](Node& caller) {
    std::vector<FunctionRef> branches = BranchesOf(caller);
    for (FunctionRef& branch : branches) branch.name = copies.at(branch.name);
    caller.attrs = WithBranches(caller, std::move(branches));
  };
  call_copies(node);
  for (const auto& [name, copy] : copies) {
    for (const auto& inner : functions.bodies().at(copy).graph.nodes()) {
      if (IsFunctionalControlFlow(*inner)) call_copies(*inner);
      if (IsStatefulRandom(*inner))
        inner->attrs.Set(kStreamAttr, AttrValue::String(absl::StrCat(
                                          scope, name, "/", inner->name)));
    }
  }
}

// Makes the other replicas' copies of one replica's step, and connects them.
class Replicator {
 public:
  Replicator(Graph& graph, const DeviceSet& devices,
             const Replication& replication, int microbatches)
      : graph_(graph),
        devices_(devices),
        replicas_(replication.replicas),
        devices_each_(replication.devices_each),
        microbatches_(microbatches),
        copies_(replicas_) {}

  absl::Status Run() {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Exchange> exchanges,
                            PlanExchanges(graph_));
    TROUPE_RETURN_IF_ERROR(FindCopiedNodes());
    for (int replica = 0; replica < replicas_; ++replica)
      TROUPE_RETURN_IF_ERROR(Copy(replica));
    for (int replica = 0; replica < replicas_; ++replica)
      TROUPE_RETURN_IF_ERROR(GiveShare(replica));
    for (size_t i = 0; i < exchanges.size(); ++i)
      TROUPE_RETURN_IF_ERROR(
          Connect(graph_, exchanges[i], copies_, absl::StrCat("exchange_", i)));
    std::vector<Node*> roots = copies_[0];
    for (int replica = 1; replica < replicas_; ++replica)
      std::ranges::copy_if(copies_[replica], std::back_inserter(roots),
                           [](const Node* node) { return HasEffect(*node); });
    graph_.Retain(ReachableFrom(graph_, roots));
    return absl::OkStatus();
  }

 private:
  absl::Status FindCopiedNodes() {
    TROUPE_ASSIGN_OR_RETURN(const Frames frames, Frames::Of(graph_));
    for (const auto& node : graph_.nodes()) {
      const bool in_loop = frames.of_node[node->id] != Frames::kRoot;
      if (in_loop && replicas_ > 1) DrawAlike(*node, "");
      const bool is_once_for_all =
          OnlyTouchesFiles(*node) ||
          (IsStatefulRandom(*node) && !node->attrs.Bool(kOwnDrawsAttr));
      is_copied_.push_back(node->role != NodeRole::kRecv &&
                           node->role != NodeRole::kSend &&
                           !Directs(*node, Directive::kCountSteps) &&
                           !(is_once_for_all && !in_loop));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> DeviceOfCopy(const Node& node,
                                           int replica) const {
    // A feed is cut where it arrives, so that only shares travel on.
    if ((Directs(node, Directive::kShare) ||
         Directs(node, Directive::kTakeRows)) &&
        !node.inputs.empty() && node.inputs[0].node->role == NodeRole::kRecv)
      return node.device;
    const int device = devices_.IndexOf(node.device).value_or(0);
    if (device >= devices_each_)
      return InvalidArgument(
          node.Describe(), " is on ", node.device,
          ", but the graph of a replica may use only the first ", devices_each_,
          " of the session's devices");
    return devices_[replica * devices_each_ + device].name;
  }

  absl::Status Copy(int replica) {
    const std::string prefix = absl::StrCat("replica_", replica, "/");
    TROUPE_ASSIGN_OR_RETURN(
        copies_[replica],
        CopyNodes(
            graph_,
            replica > 0 ? is_copied_ : std::vector<bool>(is_copied_.size()),
            prefix,
            [&](const Node& node) { return DeviceOfCopy(node, replica); }));
    for (Node* copy : copies_[replica]) {
      if (replica > 0 && copy->traits().holds == Holds::kNothing &&
          copy->attrs.Find("container") != nullptr)
        copy->attrs.Set(kReplicaAttr, AttrValue::Int(replica));
      if (replica > 0 && copy->role == NodeRole::kEnter)
        copy->attrs.Set(
            "frame_name",
            AttrValue::String(prefix + copy->attrs.String("frame_name")));
    }
    return absl::OkStatus();
  }

  absl::Status GiveShare(int replica) {
    const int shares = replicas_ * microbatches_;
    const auto index_of = [&](const Node& node) {
      return replica * microbatches_ +
             static_cast<int>(node.attrs.Int(kMicrobatchAttr));
    };
    int64_t batch_rows = 0;  // If they are known.
    for (Node* node : copies_[replica]) {
      if (node->attrs.Bool(kOwnDrawsAttr) && index_of(*node) > 0)
        TROUPE_RETURN_IF_ERROR(SeparateSeed(*node, index_of(*node)));
      if (!Directs(*node, Directive::kReadBatch) ||
          node->attrs.String("division") == kDivideNothing)
        continue;
      Shape shape = node->attrs.Shape("shape").dims();
      if (shape.empty() || shape[0] < shares)
        return InvalidArgument(node->Describe(), " has too few rows for ",
                               replicas_, " replicas");
      batch_rows = shape[0];
      const Share own = Share::Of(batch_rows, index_of(*node), shares);
      shape[0] = own.end - own.first;
      node->attrs.Set("shape", AttrValue::Shape(PartialShape(shape)));
      node->attrs.Set("first_row", AttrValue::Int(own.first));
    }
    for (Node* node : copies_[replica]) {
      if (!Directs(*node, Directive::kShare)) continue;
      std::optional<Share> fixed;
      if (const int64_t rows = node->attrs.Int("rows"); rows > 0) {
        fixed = Share::Of(rows, replica, replicas_);  // Of a variable.
      } else if (batch_rows > 0) {
        fixed = Share::Of(batch_rows, index_of(*node), shares);
      }
      node->attrs.Set("replica", AttrValue::Int(index_of(*node)));
      node->attrs.Set("replicas", AttrValue::Int(shares));
      if (fixed)
        TROUPE_RETURN_IF_ERROR(graph_.Replace(
            node, "Const", {}, ConstAttributes(fixed->ToTensor())));
    }
    return absl::OkStatus();
  }

  // Checkpoints rely on this salt.
  absl::Status SeparateSeed(Node& node, int share) {
    const std::optional<int> input = SeedInput(node);
    if (!input) return absl::OkStatus();
    Output& seed = node.inputs[*input];
    const auto salt = static_cast<int32_t>((share * 0x9e3779b9U) >> 1);
    const DType dtype = seed.type().dtype;
    const Tensor mask = ElementSize(dtype) == sizeof(int32_t)
                            ? Tensor::Scalar(salt)
                            : Tensor::Scalar<int64_t>(salt);
    NodeBuilder build(graph_, node.name);
    seed = build.Value(
        {.name = "own_seed",
         .op = "BitwiseXor",
         .inputs = {seed, build.Constant(mask.Reinterpreted(dtype, {}),
                                         {seed.node}, node.device)},
         .device = node.device});
    return build.status();
  }

  Graph& graph_;
  const DeviceSet& devices_;
  const int replicas_;
  const int devices_each_;
  const int microbatches_;
  std::vector<bool> is_copied_;  // By id. Replica 0 runs the others for all.
  std::vector<std::vector<Node*>> copies_;  // By replica and id.
};

std::string NoteOfUndivided(const std::vector<const Node*>& nodes,
                            const Replication& replication) {
  return absl::StrCat(
      nodes[0]->Describe(),
      nodes.size() > 1 ? absl::StrCat(" and ", nodes.size() - 1, " more") : "",
      " cannot work on a share of the batch, so each replica does that work "
      "for all rows; the result is the same, but ",
      replication.microbatches > 1 ? "microbatches save less memory, and " : "",
      "more replicas save less time");
}

}  // namespace

absl::StatusOr<DividedStep> DivideStep(Graph& graph, NestedFunctions& functions,
                                       const DeviceSet& devices,
                                       const Replication& replication,
                                       const KernelRegistry& kernels) {
  const int64_t needed =
      int64_t{replication.replicas} * replication.devices_each;
  if (needed > devices.size())
    return InvalidArgument(replication.replicas, " replicas need ", needed,
                           " workers, but the cluster has ", devices.size());
  const std::vector<Node*> batch = BatchOf(graph);
  if (batch.empty()) return DividedStep();
  DividedStep step = {.divides_batch = true,
                      .microbatches = replication.microbatches};
  if (batch[0]->attrs.String("division") == kAverageSteps) {
    if (step.microbatches > 1)
      return InvalidArgument(
          "the model takes a fixed number of rows, so it can have no "
          "microbatches; export it with a batch dimension of None");
    TROUPE_RETURN_IF_ERROR(AverageSteps(graph, functions, batch));
    return step;
  }
  if (const PartialShape shape = batch[0]->attrs.Shape("shape");
      shape.rank() > 0)
    step.microbatches = static_cast<int>(std::clamp<int64_t>(
        shape.dims()[0] / replication.replicas, 1, step.microbatches));
  if (replication.replicas == 1 && step.microbatches == 1) return DividedStep();
  TROUPE_ASSIGN_OR_RETURN(
      const BatchDivision division,
      FollowBatch(graph, functions, batch, kernels, step.microbatches > 1));
  if (!division.undivided.empty())
    step.notes.push_back(NoteOfUndivided(division.undivided, replication));
  TROUPE_RETURN_IF_ERROR(DivideBatch(graph, functions, batch, division.graph));
  if (step.microbatches > 1)
    TROUPE_RETURN_IF_ERROR(
        UnrollMicrobatches(graph, step.microbatches, replication.replicas > 1));
  return step;
}

absl::Status Replicate(Graph& graph, NestedFunctions& functions,
                       const DeviceSet& devices, const Replication& replication,
                       const DividedStep& step) {
  if (!step.divides_batch &&
      !HasDividedVariables(graph, /*among_replicas=*/true) &&
      std::ranges::none_of(graph.nodes(), [](const auto& node) {
        return ChangesResource(*node);
      }))
    return absl::OkStatus();
  TROUPE_RETURN_IF_ERROR(DivideAmongReplicas(graph, devices));
  for (auto& [name, body] : functions.bodies()) {
    for (const auto& node : body.graph.nodes()) {
      if (replication.replicas > 1) DrawAlike(*node, name + "/");
    }
  }
  TROUPE_RETURN_IF_ERROR(
      Replicator(graph, devices, replication, step.microbatches).Run());
  for (const auto& node : graph.nodes()) {
    if (IsWhile(*node) && node->attrs.Bool(kOwnDrawsAttr))
      DrawApart(*node, node->name + "/", functions);
  }
  functions.RetainFor(graph);
  return absl::OkStatus();
}

void SeedRandomOps(Graph& graph, std::optional<int64_t> seed,
                   int64_t common_seed, bool own_streams) {
  for (const auto& node : graph.nodes()) {
    if (!IsStatefulRandom(*node)) continue;
    const bool takes_seed =
        (seed || node->attrs.Find(kStreamAttr) != nullptr) &&
        node->attrs.Int("seed") == 0 && node->attrs.Int("seed2") == 0;
    if (takes_seed) {
      node->attrs.Set("seed", AttrValue::Int(seed.value_or(common_seed)));
      node->attrs.Set("seed2", AttrValue::Int(1));  // Two zeros mean no seed.
    }
    if (takes_seed || own_streams)
      node->attrs.Set("_seed_by_name", AttrValue::Bool(true));
  }
}

}  // namespace troupe
