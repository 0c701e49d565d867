#include "partition/make_plan.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "partition/distribute/cut/cut.h"
#include "partition/distribute/cut/encode_plan.h"
#include "partition/distribute/cut/localize.h"
#include "partition/distribute/cut/spread_loops.h"
#include "partition/distribute/cut/verify.h"
#include "partition/distribute/replicate/divide_variables.h"
#include "partition/distribute/replicate/schedule.h"
#include "partition/distribute/stage/crowding.h"
#include "partition/optimize/chains/fuse_chains.h"
#include "partition/optimize/decode_ahead.h"
#include "partition/optimize/loop_products.h"
#include "partition/optimize/optimize.h"
#include "partition/place/large_constants.h"
#include "partition/rewrite/joins.h"
#include "partition/rewrite/read_references.h"
#include "partition/rewrite/repeat_steps.h"
#include "partition/rewrite/repeatable.h"
#include "partition/rewrite/support.h"
#include "runtime/graph/codec/node_list.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/frames.h"
#include "runtime/graph/shapes/shape_inference.h"
#include "runtime/graph/shards.h"
#include "runtime/graph/traversal.h"
#include "runtime/kernels/queue/waiting_kernel.h"

namespace troupe {
namespace {

// Folding a batch norm copies the weights, and packing copies them again.
constexpr double kMostCrowdedForCopies = 0.25;

// The one device that the callable needs, if that is so.
absl::StatusOr<std::optional<std::string>> SoleDevice(
    const CallableGraph& callable, const DeviceSet& devices) {
  if (devices.size() == 1) return devices[0].name;
  const pb::CallableOptions& options = callable.options;
  Graph trial = callable.graph.Clone();
  TROUPE_RETURN_IF_ERROR(
      RewriteGraphForExecution(
          trial, {options.feed().begin(), options.feed().end()},
          {options.fetch().begin(), options.fetch().end()},
          {options.target().begin(), options.target().end()}, DeviceInfo(),
          /*use_function_convention=*/true)
          .status());
  std::set<std::string> used;
  for (const auto& node : trial.nodes()) {
    if (!node->device.empty()) used.insert(node->device);
    if (Shards::Of(node->attrs)) return std::nullopt;
  }
  if (used.size() > 1) return std::nullopt;
  return used.empty() ? devices[0].name : *used.begin();
}

// Each rewrite is on the device of its tensor.
template <typename Leased, typename Distributed>
absl::StatusOr<PruneRewrites> MakeRewrites(
    const Graph& graph,
    const google::protobuf::RepeatedPtrField<std::string>& names,
    const DeviceSet& devices, bool leased) {
  PruneRewrites rewrites;
  for (const std::string& name : names) {
    TROUPE_ASSIGN_OR_RETURN(const Output tensor,
                            FindTensor(graph, name, "use"));
    const DeviceInfo& device =
        devices[devices.IndexOf(tensor.node->device).value_or(0)];
    if (leased) {
      rewrites.push_back(std::make_unique<Leased>(
          name, device, static_cast<int>(rewrites.size())));
    } else {
      rewrites.push_back(std::make_unique<Distributed>(name, device));
    }
  }
  return rewrites;
}

PartialShape DeclaredShape(const Node& node) {
  return node.traits().placeholder ? node.attrs.Shape("shape") : PartialShape();
}

// Rewrites and prunes the callable's graph, and lists its feeds and fetches
// under the names that the caller gave.
absl::Status Rewrite(CallableGraph& callable, const pb::CallableOptions& asked,
                     const DeviceSet& devices, pb::PlanInterface& interface) {
  Graph& graph = callable.graph;
  const pb::CallableOptions& options = callable.options;
  std::vector<PartialShape> feed_shapes;
  for (const std::string& name : options.feed()) {
    TROUPE_ASSIGN_OR_RETURN(const Output tensor,
                            FindTensor(graph, name, "feed"));
    feed_shapes.push_back(asked.any_feed_shape() ? PartialShape()
                                                 : DeclaredShape(*tensor.node));
  }
  TROUPE_ASSIGN_OR_RETURN(
      const PruneRewrites feeds,
      MakeRewrites<ArgFeedRewrite, RecvFeedRewrite>(
          graph, options.feed(), devices, interface.leased()));
  TROUPE_ASSIGN_OR_RETURN(
      const PruneRewrites fetches,
      MakeRewrites<RetvalFetchRewrite, SendFetchRewrite>(
          graph, options.fetch(), devices, interface.leased()));
  TROUPE_ASSIGN_OR_RETURN(const RewriteMetadata metadata,
                          RewriteGraphForExecution(graph, feeds, fetches,
                                                   {options.target().begin(),
                                                    options.target().end()}));
  for (int i = 0; i < asked.feed_size(); ++i) {
    pb::PlanInterface::Feed& feed = *interface.add_feed();
    feed.set_name(asked.feed(i));
    feed.set_dtype(EncodeType(metadata.feed_types[i]));
    EncodeShape(feed_shapes[i], *feed.mutable_shape());
    if (Node* node = metadata.feed_nodes[i]) {
      node->attrs.Set(kClientIndexAttr, AttrValue::Int(i));
      node->attrs.Set("_shape", AttrValue::Shape(feed_shapes[i]));
    }
  }
  for (int i = 0; i < asked.fetch_size(); ++i) {
    pb::PlanInterface::Fetch& fetch = *interface.add_fetch();
    fetch.set_name(asked.fetch(i));
    fetch.set_dtype(EncodeType(metadata.fetch_types[i]));
    metadata.fetch_nodes[i]->attrs.Set(kClientIndexAttr, AttrValue::Int(i));
    if (!asked.partial()) continue;
    const std::vector<bool> needed =
        ReachableFrom(graph, {metadata.fetch_nodes[i]});
    for (int feed = 0; feed < asked.feed_size(); ++feed) {
      if (metadata.feed_nodes[feed] != nullptr &&
          needed[metadata.feed_nodes[feed]->id])
        fetch.add_needed_feed(feed);
    }
  }
  return absl::OkStatus();
}

// They follow from the placeholders' shapes.
void ForgetShapeHints(Graph& graph, NestedFunctions& functions) {
  const auto forget = [](const Graph& part) {
    for (const auto& node : part.nodes()) node->attrs.Erase("_output_shapes");
  };
  forget(graph);
  for (const auto& [name, body] : functions.bodies()) forget(body.graph);
}

void DescribeFetches(const Graph& graph, pb::PlanInterface& interface) {
  ShapeInference shapes(graph, {.trust_hints = true});
  shapes.Update().IgnoreError();  // A run will say what is wrong.
  for (const auto& node : graph.nodes()) {
    if (node->role != NodeRole::kRetval && node->role != NodeRole::kSend)
      continue;
    pb::PlanInterface::Fetch& fetch = *interface.mutable_fetch(
        static_cast<int>(node->attrs.Int(kClientIndexAttr)));
    EncodeShape(shapes.ShapeOf(node->inputs[0]), *fetch.mutable_shape());
  }
}

absl::Status CheckAllFed(const Graph& graph) {
  std::vector<std::string> unfed;
  for (const auto& node : graph.nodes()) {
    if (!IsPlaceholder(*node)) continue;
    unfed.push_back(absl::StrCat("'", node->name, "' (",
                                 DTypeName(node->output_types[0].dtype),
                                 DeclaredShape(*node).ToString(), ")"));
  }
  if (unfed.empty()) return absl::OkStatus();
  return InvalidArgument("you must feed the placeholder",
                         unfed.size() > 1 ? "s " : " ",
                         absl::StrJoin(unfed, ", "));
}

absl::Status CheckRunnable(const Graph& graph, const NestedFunctions& functions,
                           const PlanSettings& settings) {
  SupportCheck plain(*settings.kernels);
  SupportCheck& support =
      settings.support != nullptr ? *settings.support : plain;
  support.Add(graph);
  for (const auto& [name, body] : functions.bodies()) support.Add(body.graph);
  TROUPE_RETURN_IF_ERROR(support.status());
  TROUPE_RETURN_IF_ERROR(CheckAllFed(graph));
  return Frames::Of(graph).status();
}

// An initializer is refused before it fills a worker.
absl::Status CheckAssignedVariablesFit(const Graph& graph,
                                       const SessionGraph& session) {
  absl::Status fits = session.CheckFits();
  if (fits.ok()) return fits;
  std::vector<bool> is_assigned(graph.size());
  for (const auto& node : graph.nodes()) {
    if (node->traits().saver != Saver::kReplace) continue;
    const Node* holder = node->inputs[0].node;
    while (holder->IsIdentity()) holder = holder->inputs[0].node;
    is_assigned[holder->id] = true;
  }
  return MostCrowded(
             graph, session.devices(),
             [&](const Node& holder) { return is_assigned[holder.id]; }) > 1
             ? fits
             : absl::OkStatus();
}

bool IsOnCpu(const Node& node, const DeviceSet& devices) {
  return !devices[devices.IndexOf(node.device).value_or(0)].is_accelerator;
}

bool UsesCpuDevice(const Graph& graph, const DeviceSet& devices) {
  return std::ranges::any_of(
      graph.nodes(), [&](const auto& node) { return IsOnCpu(*node, devices); });
}

bool UsesOnlyCpus(const Graph& graph, const DeviceSet& devices) {
  return std::ranges::all_of(
      graph.nodes(), [&](const auto& node) { return IsOnCpu(*node, devices); });
}

bool HasWaitingNodes(const Graph& graph) {
  return std::ranges::any_of(
      graph.nodes(), [](const auto& node) { return MayWait(node->op); });
}

// A chain or an accelerator's group starts once it has all its inputs, so one
// with members in two critical sections would wait for both locks. Says whether
// the step has such waits, and then keeps its nodes out of groups.
bool KeepApartIfWaiting(Graph& graph, NestedFunctions& functions,
                        const DeviceSet& devices) {
  std::vector<Graph*> parts = {&graph};
  for (auto& [name, body] : functions.bodies()) parts.push_back(&body.graph);
  if (std::ranges::none_of(
          parts, [](const Graph* part) { return HasWaitingNodes(*part); }))
    return false;
  if (UsesOnlyCpus(graph, devices)) return true;
  for (Graph* part : parts) {
    for (const auto& node : part->nodes()) {
      if (node->role == NodeRole::kOrdinary)
        node->attrs.Set(
            kOnHostAttr,
            AttrValue::String("its step may wait for a queue or a mutex"));
    }
  }
  return true;
}

// Spreads the step over microbatches, shards and replicas.
absl::StatusOr<DividedStep> Distribute(Graph& graph, NestedFunctions& functions,
                                       const DeviceSet& devices,
                                       const PlanSettings& settings) {
  const Replication& replication = settings.replication;
  DividedStep step;
  if (replication.replicas > 1 || replication.microbatches > 1) {
    TROUPE_ASSIGN_OR_RETURN(step, DivideStep(graph, functions, devices,
                                             replication, *settings.kernels));
  }
  TROUPE_RETURN_IF_ERROR(settings.stop.Check());
  TROUPE_RETURN_IF_ERROR(DivideAmongStages(graph, devices));
  if (replication.replicas > 1 || step.microbatches > 1)
    TROUPE_RETURN_IF_ERROR(
        Replicate(graph, functions, devices, replication, step));
  return step;
}

}  // namespace

absl::StatusOr<pb::Plan> MakePlan(const SessionGraph& session,
                                  const pb::CallableOptions& options,
                                  const PlanSettings& settings) {
  const DeviceSet& devices = session.devices();
  TROUPE_ASSIGN_OR_RETURN(CallableGraph callable, session.Extract(options));
  TROUPE_RETURN_IF_ERROR(settings.stop.Check());
  Graph& graph = callable.graph;
  TROUPE_RETURN_IF_ERROR(SupplyTensors(graph));
  const bool replicated = settings.replication.replicas > 1 ||
                          settings.replication.microbatches > 1;
  std::optional<std::string> sole_device;
  // A step that waits for others is parked, which a caller's thread cannot be.
  if (!settings.leasable_devices.empty() && !options.partial() && !replicated &&
      !HasWaitingNodes(graph)) {
    TROUPE_ASSIGN_OR_RETURN(sole_device, SoleDevice(callable, devices));
  }
  TROUPE_RETURN_IF_ERROR(settings.stop.Check());
  pb::Plan plan;
  const bool leased =
      sole_device && settings.leasable_devices.contains(*sole_device);
  plan.mutable_interface()->set_leased(leased);
  TROUPE_RETURN_IF_ERROR(
      Rewrite(callable, options, devices, *plan.mutable_interface()));
  TROUPE_RETURN_IF_ERROR(UseLocalConstants(graph));

  TROUPE_RETURN_IF_ERROR(settings.stop.Check());
  NestedFunctions functions;
  TROUPE_RETURN_IF_ERROR(functions.AddFrom(graph));
  TROUPE_RETURN_IF_ERROR(CheckRunnable(graph, functions, settings));
  if (options.any_feed_shape()) ForgetShapeHints(graph, functions);
  DescribeFetches(graph, *plan.mutable_interface());
  TROUPE_RETURN_IF_ERROR(settings.stop.Check());
  TROUPE_RETURN_IF_ERROR(CheckAssignedVariablesFit(graph, session));
  TROUPE_RETURN_IF_ERROR(DeferJoins(graph));
  const bool may_copy_weights =
      MostCrowded(graph, devices) <= kMostCrowdedForCopies;
  TROUPE_ASSIGN_OR_RETURN(DividedStep step,
                          Distribute(graph, functions, devices, settings));
  const auto seed = [&](Graph& part) {
    SeedRandomOps(part, settings.seed, settings.common_seed,
                  step.divides_batch);
  };
  seed(graph);
  for (auto& [name, body] : functions.bodies()) seed(body.graph);
  TROUPE_RETURN_IF_ERROR(ReadReferences(graph));
  if (leased) {
    if (graph.size() == 0)
      TROUPE_RETURN_IF_ERROR(graph.AddNode({"nothing", "NoOp"}).status());
    for (const auto& node : graph.nodes()) node->device = *sole_device;
  }
  TROUPE_RETURN_IF_ERROR(settings.stop.Check());
  if (settings.report != nullptr) {
    TROUPE_ASSIGN_OR_RETURN(
        *settings.report, PlanReport::Of(graph, functions, settings.report_rows,
                                         *settings.kernels));
  }
  if (settings.optimize) {
    const OptimizeOptions how = {.for_cpu = UsesCpuDevice(graph, devices),
                                 .may_copy_weights = may_copy_weights,
                                 .only_cpus = UsesOnlyCpus(graph, devices)};
    if (how.only_cpus)
      TROUPE_RETURN_IF_ERROR(BatchLoopProducts(graph, functions));
    TROUPE_RETURN_IF_ERROR(Optimize(graph, *settings.kernels, how));
    for (auto& [name, body] : functions.bodies())
      TROUPE_RETURN_IF_ERROR(Optimize(body.graph, *settings.kernels, how));
    // Microbatches are there to hold less than a batch at a time.
    if (step.microbatches <= 1)
      TROUPE_RETURN_IF_ERROR(DecodeAhead(graph, functions));
  }

  TROUPE_RETURN_IF_ERROR(settings.stop.Check());
  if (step.microbatches > 1)
    TROUPE_RETURN_IF_ERROR(ScheduleMicrobatches(
        graph, devices, settings.replication.devices_each, step.notes));
  plan.mutable_interface()->mutable_note()->Add(step.notes.begin(),
                                                step.notes.end());
  const bool waits = KeepApartIfWaiting(graph, functions, devices);
  // In a partial run, a chain could make a fetch wait for a later feed.
  if (settings.optimize && !options.partial() && !waits)
    TROUPE_RETURN_IF_ERROR(FuseChains(graph, functions, [&](const Node& node) {
      return IsOnCpu(node, devices);
    }));
  TROUPE_RETURN_IF_ERROR(RepeatSteps(graph));

  if (!leased) {
    TROUPE_RETURN_IF_ERROR(Localize(graph));
    TROUPE_RETURN_IF_ERROR(SpreadLoops(graph));
    TROUPE_RETURN_IF_ERROR(CutAtDevices(graph, devices));
  }
  TROUPE_RETURN_IF_ERROR(settings.stop.Check());
  const bool repeatable = IsRepeatable(graph, functions);
  const bool packs = settings.may_pack && graph.size() >= kManyNodes;
  TROUPE_RETURN_IF_ERROR(
      EncodePartitions(graph, functions, devices, packs, plan));
  graph = Graph(graph.ops());
  for (pb::Partition& partition : *plan.mutable_partition()) {
    partition.set_repeatable(repeatable);
    partition.set_partial(options.partial());
  }
  TROUPE_RETURN_IF_ERROR(settings.stop.Check());
  TROUPE_RETURN_IF_ERROR(VerifyPlan(plan));
  return plan;
}

}  // namespace troupe
