#include "partition/optimize/decode_ahead.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "partition/place/place.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// Whether it changes nothing, sees no state, and is no part of the model's own
// heavy work.
bool MayRunAhead(const Node& node) {
  const OpTraits& traits = node.traits();
  return node.schema != nullptr &&
         (node.role == NodeRole::kOrdinary || node.role == NodeRole::kConst) &&
         (!node.schema->is_stateful || traits.transient ||
          IsFunctionalControlFlow(node)) &&
         traits.cost != OpCost::kProduct && !traits.runs_module &&
         !traits.large_constant &&
         std::ranges::none_of(node.input_types, CarriesHandle) &&
         std::ranges::none_of(node.output_types, CarriesHandle);
}

bool BodiesMayRunAhead(const Node& node, const NestedFunctions& functions) {
  for (const std::string& name : functions.NeededBy(node)) {
    for (const auto& inner : functions.bodies().at(name).graph.nodes()) {
      if (inner->role != NodeRole::kArg && inner->role != NodeRole::kRetval &&
          !MayRunAhead(*inner))
        return false;
    }
  }
  return true;
}

// A list counts, since that is how tf.map_fn takes and gives its rows.
bool IsUndecoded(Output tensor) {
  return tensor.type().dtype == DType::kString ||
         tensor.type().dtype == DType::kVariant;
}

// Does one device's part.
class Mover {
 public:
  Mover(Graph& graph, NestedFunctions& functions, std::string device)
      : graph_(graph),
        functions_(functions),
        device_(std::move(device)),
        follows_batch_(graph.size()) {}

  absl::Status Run() {
    TROUPE_ASSIGN_OR_RETURN(order_, TopologicalOrder(graph_));
    const std::vector<Node*> decoders = FindDecoders();
    if (decoders.empty()) return absl::OkStatus();
    std::vector<Node*> roots = decoders;
    for (const Output& batch : batches_) roots.push_back(batch.node);
    is_moved_ = ReachableFrom(
        graph_, roots, [&](const Node& node) { return &node != step_.node; });
    for (const Node* node : order_) {
      if (IsReplaced(*node)) continue;
      for (const Output& input : node->inputs) {
        if (IsReplaced(*input.node) && std::ranges::count(results_, input) == 0)
          results_.push_back(input);
      }
    }
    return results_.empty() ? absl::OkStatus() : Replace(decoders);
  }

 private:
  // Constants and the like are copied, and may have other uses.
  bool IsReplaced(const Node& node) const {
    return is_moved_[node.id] && follows_batch_[node.id];
  }

  // Also finds the batches and the step. Gives none if there is no work worth
  // moving.
  std::vector<Node*> FindDecoders() {
    std::vector<bool> is_movable(graph_.size());
    std::vector<Node*> decoders;
    bool is_worth_it = false;
    for (Node* node : order_) {
      const OpTraits& traits = node->traits();
      if (node->device != device_) continue;
      bool has_sources_ahead = true;
      ForEachSource(*node, [&](const Node* source) {
        has_sources_ahead &=
            is_movable[source->id] ||
            (traits.directs == Directive::kReadBatch &&
             source->traits().directs == Directive::kCountSteps);
        if (follows_batch_[source->id]) follows_batch_[node->id] = true;
      });
      is_movable[node->id] = has_sources_ahead && MayRunAhead(*node) &&
                             BodiesMayRunAhead(*node, functions_);
      if (traits.directs == Directive::kReadBatch) {
        // The fields of a source must be read at the same pace.
        if (!is_movable[node->id] ||
            node->inputs[0].node->traits().directs != Directive::kCountSteps)
          return {};
        step_ = node->inputs[0];
        batches_.push_back({node, 0});
        follows_batch_[node->id] = true;
      } else if (is_movable[node->id] &&
                 std::ranges::any_of(node->inputs, [&](Output input) {
                   return follows_batch_[input.node->id] && IsUndecoded(input);
                 })) {
        decoders.push_back(node);
        is_worth_it |= !traits.forwards && !traits.reshapes &&
                       !traits.shape_only && traits.cost != OpCost::kNone;
      }
    }
    return is_worth_it ? decoders : std::vector<Node*>();
  }

  // A function of all that lies between `args` and `results`, and `effects`.
  absl::StatusOr<AttrValue> Outline(const std::string& name,
                                    const std::vector<Output>& args,
                                    const std::vector<Output>& results,
                                    std::vector<Node*> effects) {
    const auto is_inside = [&](const Node& node) {
      return std::ranges::count(args, &node, &Output::node) == 0;
    };
    for (const Output& result : results) effects.push_back(result.node);
    const std::vector<bool> is_needed =
        ReachableFrom(graph_, effects, is_inside);
    FunctionBody body = {Graph(graph_.ops(), graph_.functions())};
    const auto add_port = [&](std::vector<Node*>& ports, const char* op,
                              DType dtype,
                              std::vector<Output> inputs) -> absl::Status {
      NodeSpec spec = {
          graph_.UniqueName(absl::StrCat(name, "/", op, ports.size())), op,
          std::move(inputs)};
      spec.attrs.Set("T", AttrValue::Type(dtype));
      spec.attrs.Set("index", AttrValue::Int(std::ssize(ports)));
      TROUPE_ASSIGN_OR_RETURN(ports.emplace_back(),
                              body.graph.AddNode(std::move(spec)));
      return absl::OkStatus();
    };
    // Each argument is the first output of its node.
    std::vector<Node*> copies(graph_.size());
    for (const Output& arg : args) {
      TROUPE_RETURN_IF_ERROR(add_port(body.args, "_Arg", arg.type().dtype, {}));
      copies[arg.node->id] = body.args.back();
    }
    for (const Node* node : order_) {
      if (!is_needed[node->id] || !is_inside(*node)) continue;
      NodeSpec spec = {
          .name = node->name, .op = node->op, .attrs = node->attrs};
      for (const Output& input : node->inputs)
        spec.inputs.push_back({copies[input.node->id], input.index});
      for (const Node* source : node->control_inputs)
        spec.control_inputs.push_back(copies[source->id]);
      TROUPE_ASSIGN_OR_RETURN(copies[node->id],
                              body.graph.AddNode(std::move(spec)));
    }
    for (const Output& result : results)
      TROUPE_RETURN_IF_ERROR(
          add_port(body.results, "_Retval", result.type().dtype,
                   {{copies[result.node->id], result.index}}));
    return AttrValue::Function({functions_.Add(name, std::move(body))});
  }

  static AttrValue TypesOf(const std::vector<Output>& tensors) {
    std::vector<DType> types;
    types.reserve(tensors.size());
    for (const Output& tensor : tensors) types.push_back(tensor.type().dtype);
    return AttrValue::Types(types);
  }

  absl::Status Replace(const std::vector<Node*>& decoders) {
    NodeSpec spec = {.name = graph_.UniqueName("troupe_job/decode"),
                     .op = "_DecodeBatch",
                     .inputs = {step_},
                     .device = device_};
    TROUPE_ASSIGN_OR_RETURN(AttrValue read,
                            Outline("troupe_read", {step_}, batches_, {}));
    TROUPE_ASSIGN_OR_RETURN(AttrValue decode, Outline("troupe_decode", batches_,
                                                      results_, decoders));
    spec.attrs.Set("read", std::move(read));
    spec.attrs.Set("decode", std::move(decode));
    spec.attrs.Set("Tread", TypesOf(batches_));
    spec.attrs.Set("Tout", TypesOf(results_));
    TROUPE_ASSIGN_OR_RETURN(Node * ahead, graph_.AddNode(std::move(spec)));
    std::vector<Node*> roots = {ahead};
    for (Node* node : order_) {
      if (IsReplaced(*node)) continue;
      if (!is_moved_[node->id]) roots.push_back(node);
      for (Output& input : node->inputs) {
        if (IsReplaced(*input.node))
          input = {ahead, static_cast<int>(std::ranges::find(results_, input) -
                                           results_.begin())};
      }
      if (std::erase_if(node->control_inputs, [&](const Node* source) {
            return IsReplaced(*source);
          }) > 0)
        node->AddControlInput(ahead);
    }
    graph_.Retain(ReachableFrom(graph_, roots));
    return absl::OkStatus();
  }

  Graph& graph_;
  NestedFunctions& functions_;
  const std::string device_;
  std::vector<Node*> order_;
  std::vector<bool> follows_batch_;  // These two are by id.
  std::vector<bool> is_moved_;
  Output step_;
  std::vector<Output> batches_;
  std::vector<Output> results_;
};

}  // namespace

absl::Status DecodeAhead(Graph& graph, NestedFunctions& functions) {
  std::set<std::string> devices;
  for (const auto& node : graph.nodes()) {
    if (node->traits().directs == Directive::kReadBatch &&
        IsUndecoded({node.get(), 0}))
      devices.insert(node->device);
  }
  for (const std::string& device : devices)
    TROUPE_RETURN_IF_ERROR(Mover(graph, functions, device).Run());
  return absl::OkStatus();
}

}  // namespace troupe
