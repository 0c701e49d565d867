#include "runtime/stablehlo/group/preview.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/graph/plan_attrs.h"
#include "runtime/graph/shapes/shape_inference.h"
#include "runtime/graph/traversal.h"
#include "runtime/stablehlo/group/group.h"

namespace troupe::hlo {
namespace {

// What is known of a tensor, and of the variable that it may name.
struct Known {
  TensorFacts facts;
  const Node* variable = nullptr;
};

// Follows shapes through one partition, as a run would.
class Previewer {
 public:
  // `sent` has what is known of the tensors that go between workers, by name.
  Previewer(TranslateOptions options, int64_t rows,
            std::map<std::string, TensorFacts>& sent)
      : options_(std::move(options)), rows_(rows), sent_(sent) {}

  PartitionPreview Take() { return std::move(preview_); }

  // Gives what is known of the graph's results. Without `refusals` the host
  // runs all of it.
  absl::StatusOr<std::vector<Known>> Walk(const Graph& given,
                                          const std::vector<Known>& args,
                                          const Refusals* refusals) {
    GroupedGraph grouped;
    if (refusals != nullptr) {
      TROUPE_ASSIGN_OR_RETURN(grouped,
                              GroupOps(given, {options_.functions, *refusals}));
    }
    const Graph& graph = refusals != nullptr ? grouped.graph : given;
    std::map<const Node*, const Graph*> bodies;
    for (const Group& group : grouped.groups) bodies[group.node] = &group.body;
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                            TopologicalOrder(graph));
    ShapeInference shapes(graph, {.trust_hints = true});
    absl::flat_hash_map<Output, const Node*> variables;
    std::vector<Known> results;
    for (Node* node : order) {
      shapes.Infer(*node).IgnoreError();  // A run will say what is wrong.
      std::vector<Known> inputs;
      for (const Output& input : node->inputs)
        inputs.push_back({shapes.FactsOf(input), variables[input]});
      std::vector<Known> outputs;
      if (const auto body = bodies.find(node); body != bodies.end()) {
        TROUPE_ASSIGN_OR_RETURN(outputs,
                                WalkGroup(*node, *body->second, inputs));
      } else if (node->role == NodeRole::kRetval) {
        const auto index = static_cast<size_t>(node->attrs.Int("index"));
        results.resize(std::max(results.size(), index + 1));
        results[index] = inputs[0];
      } else {
        outputs = WalkHostNode(*node, inputs, args, refusals != nullptr);
      }
      for (int i = 0; i < std::ssize(outputs); ++i) {
        shapes.Assume({node, i}, outputs[i].facts);
        variables[{node, i}] = outputs[i].variable;
      }
    }
    return results;
  }

 private:
  // Nothing if shape inference knows as much.
  std::vector<Known> WalkHostNode(const Node& node,
                                  const std::vector<Known>& inputs,
                                  const std::vector<Known>& args,
                                  bool has_accelerator) {
    if (has_accelerator && node.attrs.Find(kOnHostAttr) != nullptr &&
        node.traits().holds == Holds::kNothing)
      preview_.on_host.push_back(
          {node.name, node.op, node.attrs.String(kOnHostAttr)});
    if (node.traits().holds == Holds::kVariable)
      return {{{PartialShape(Shape()), {}, node.attrs.Shape("shape")}, &node}};
    if (node.traits().forwards || node.role == NodeRole::kEnter) return inputs;
    if (node.role == NodeRole::kArg)
      return {args[static_cast<size_t>(node.attrs.Int("index"))]};
    const std::string tensor = node.attrs.String("tensor_name");
    const bool is_client = node.attrs.Bool("client_terminated");
    if (node.role == NodeRole::kSend && !is_client)
      sent_[tensor] = inputs[0].facts;
    if (node.role != NodeRole::kRecv) return {};
    if (!is_client) return {{sent_[tensor]}};
    const PartialShape declared = node.attrs.Shape("_shape");
    Shape sizes = declared.dims();
    if (sizes.empty() || sizes[0] >= 0) return {{{declared}}};
    sizes[0] = rows_;
    return {{{PartialShape(sizes)}}};
  }

  absl::StatusOr<std::vector<Known>> WalkGroup(
      const Node& node, const Graph& body, const std::vector<Known>& given) {
    PartitionPreview::Group group = {node.name};
    for (const auto& member : body.nodes())
      group.nodes += member->role == NodeRole::kOrdinary;
    TROUPE_ASSIGN_OR_RETURN(std::optional<Translation> translation,
                            TryToTranslate(node, body, given));
    if (translation && !translation->refusals.empty())
      return Walk(body, given, &translation->refusals);
    group.is_translated = translation.has_value();
    if (translation) group.module = std::move(translation->module.text);
    preview_.groups.push_back(std::move(group));
    if (!translation) return Walk(body, given, nullptr);
    std::vector<Known> outputs;
    for (const Source& source : translation->module.outputs)
      outputs.push_back(KnownOf(source, translation->module, given));
    return outputs;
  }

  // Nothing if it needs what only a run knows.
  absl::StatusOr<std::optional<Translation>> TryToTranslate(
      const Node& node, const Graph& body, const std::vector<Known>& given) {
    std::vector<GroupInput> inputs(given.size());
    std::vector<bool> is_made_up(given.size());
    std::map<const Node*, int> first_naming;
    for (int i = 0; i < std::ssize(given); ++i) {
      const auto& [facts, variable] = given[i];
      GroupInput& input = inputs[i];
      input.type.dtype = variable != nullptr ? variable->attrs.Type("dtype")
                                             : node.input_types[i].dtype;
      if (variable != nullptr)
        input.variable = first_naming.try_emplace(variable, i).first->second;
      if (!IsPlain(input.type.dtype)) continue;
      const PartialShape& shape =
          variable != nullptr ? facts.variable_shape : facts.shape;
      if (!shape.IsFullyKnown()) return std::nullopt;
      input.type.shape = shape.dims();
      if (variable != nullptr || input.type.size() > kMostDecidingElements)
        continue;
      TROUPE_ASSIGN_OR_RETURN(input.elements,
                              Tensor::Allocate(input.type.dtype, shape.dims()));
      is_made_up[i] = !Fill(facts, input.elements);
    }
    TROUPE_ASSIGN_OR_RETURN(Translation translation,
                            Translate(body, inputs, options_));
    if (std::ranges::any_of(translation.deciding_inputs,
                            [&](int input) { return is_made_up[input]; }))
      return std::nullopt;
    return translation;
  }

  // False if some elements are not known. Those are zero.
  static bool Fill(const TensorFacts& facts, Tensor& tensor) {
    SetZero(tensor);
    if (std::ssize(facts.elements) != tensor.size()) return false;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const std::optional<int64_t>& element = facts.elements[i];
      if (!element) return false;
      if (tensor.dtype() == DType::kInt64) {
        tensor.data<int64_t>()[i] = *element;
      } else {
        tensor.data<int32_t>()[i] = static_cast<int32_t>(*element);
      }
    }
    return true;
  }

  static Known KnownOf(const Source& source, const Module& module,
                       const std::vector<Known>& given) {
    switch (source.kind) {
      case Source::Kind::kConstant:
        return {TensorFacts::Of(source.constant)};
      case Source::Kind::kInput:
        return given[source.index];
      case Source::Kind::kVariable:
        return {{given[source.index].facts.variable_shape}};
      case Source::Kind::kResult:
        return {{PartialShape(module.results[source.index].shape)}};
      default:
        return {};
    }
  }

  const TranslateOptions options_;
  const int64_t rows_;
  std::map<std::string, TensorFacts>& sent_;
  PartitionPreview preview_;
};

}  // namespace

absl::StatusOr<std::vector<PartitionPreview>> Preview(
    const std::vector<PartitionToPreview>& partitions, int64_t rows,
    const KernelRegistry& kernels, const std::string& platform) {
  // Each round follows shapes over at least one more transfer.
  constexpr int kMostRounds = 64;
  std::vector<PartitionPreview> previews(partitions.size());
  std::map<std::string, TensorFacts> sent;
  const Refusals none;
  for (int round = 0; round < kMostRounds; ++round) {
    const std::map<std::string, TensorFacts> before = sent;
    for (size_t i = 0; i < partitions.size(); ++i) {
      const auto& [graph, functions, is_on_accelerator] = partitions[i];
      Previewer previewer({&functions, &kernels, platform}, rows, sent);
      TROUPE_RETURN_IF_ERROR(
          previewer.Walk(graph, {}, is_on_accelerator ? &none : nullptr)
              .status());
      previews[i] = previewer.Take();
    }
    if (sent == before) break;
  }
  return previews;
}

}  // namespace troupe::hlo
