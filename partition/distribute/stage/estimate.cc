#include "partition/distribute/stage/estimate.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_split.h"
#include "partition/distribute/shard/probe.h"
#include "partition/place/place.h"
#include "runtime/graph/ops/rules_by_op.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

constexpr int64_t kGuessedSize = 128;
constexpr double kGuessedRounds = 32;
constexpr double kMostGuessedElements = 1 << 20;
// Memory is that much slower than arithmetic.
constexpr double kTimeForElement = 16;
constexpr int kMostNestedBodies = 8;
constexpr int64_t kMostNodesOfBodies = 1 << 18;

double ProductOf(absl::Span<const int64_t> dims) {
  double product = 1;
  for (const int64_t dim : dims) product *= static_cast<double>(dim);
  return product;
}

// A product's node and shapes. One of unknown rank is empty.
struct EstimatedOperands {
  const Node& node;
  std::vector<Shape> inputs;
  Shape output;
};

// Gives the number of multiplications, or zero if too little is known.
using ProductRule = double (*)(const EstimatedOperands&);

double OfMatMul(const EstimatedOperands& product) {
  const Shape& right = product.inputs[1];
  const Attributes& attrs = product.node.attrs;
  if (right.size() < 2 || product.output.empty()) return 0;
  const bool is_transposed = attrs.Bool("transpose_b") || attrs.Bool("adj_y");
  return ProductOf(product.output) *
         static_cast<double>(right[right.size() - (is_transposed ? 1 : 2)]);
}

// Each element of the output sums over the labels that the output lacks.
double OfEinsum(const EstimatedOperands& product) {
  const std::vector<std::string> sides =
      absl::StrSplit(product.node.attrs.String("equation"), "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  std::map<char, int64_t> summed;
  double broadcast = 1;
  for (size_t i = 0; i < std::min(terms.size(), product.inputs.size()); ++i) {
    const Shape& dims = product.inputs[i];
    const std::pair<std::string, std::string> ends =
        absl::StrSplit(terms[i], "...");
    const std::string labels = ends.first + ends.second;
    if (dims.size() < labels.size()) return 0;
    const size_t skipped = dims.size() - labels.size();
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      if (sides.back().find(labels[axis]) == std::string::npos)
        summed[labels[axis]] =
            dims[axis < ends.first.size() ? axis : axis + skipped];
    }
    if (sides.back().find('.') == std::string::npos)
      broadcast = std::max(broadcast, ProductOf(absl::MakeSpan(dims).subspan(
                                          ends.first.size(), skipped)));
  }
  double terms_each = broadcast;
  for (const auto& [label, size] : summed)
    terms_each *= static_cast<double>(size);
  return ProductOf(product.output) * terms_each;
}

// The operands are the filter and the convolution's result, or their gradients.
// -1 stands for the node's output. The filter ends with `kChannels` axes that
// the result has too.
template <int kFilter, int kResult, size_t kChannels = 1>
double OfConvolution(const EstimatedOperands& product) {
  const Shape& filter = kFilter < 0 ? product.output : product.inputs[kFilter];
  const Shape& result = kResult < 0 ? product.output : product.inputs[kResult];
  if (filter.size() <= kChannels || result.empty()) return 0;
  return ProductOf(result) *
         ProductOf({filter.data(), filter.size() - kChannels});
}

ProductRule RuleOfProduct(const Node& node) {
  static const auto* const kRules = new RulesByOp<ProductRule>{
      {"BatchMatMul BatchMatMulV2 BatchMatMulV3 MatMul SparseMatMul", OfMatMul},
      {"Einsum", OfEinsum},
      {"Conv Conv2D Conv3D", OfConvolution<1, -1>},
      {"Conv2DBackpropInput Conv2DBackpropInputV2 Conv3DBackpropInput "
       "Conv3DBackpropInputV2",
       OfConvolution<1, 2>},
      {"Conv2DBackpropFilter Conv2DBackpropFilterV2 Conv3DBackpropFilter "
       "Conv3DBackpropFilterV2",
       OfConvolution<-1, 2>},
      {"DepthwiseConv2dNative", OfConvolution<1, -1, 2>},
      {"DepthwiseConv2dNativeBackpropInput", OfConvolution<1, 2, 2>},
      {"DepthwiseConv2dNativeBackpropFilter", OfConvolution<-1, 2, 2>}};
  return kRules->Find(node.op);
}

}  // namespace

// One pass over one graph or body.
class Estimate::Walk {
 public:
  struct Settings {
    int64_t rows;
    ConstantFolder& folder;
    const NestedFunctions* functions;
    int64_t nodes_left = kMostNodesOfBodies;
  };

  Walk(const Graph& graph, Settings& settings, int depth)
      : graph_(graph),
        settings_(settings),
        depth_(depth),
        shapes_(graph, probe_, settings.folder) {}

  absl::StatusOr<Estimate> Run(const std::vector<TensorFacts>& arguments) {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Node*> order,
                            TopologicalOrder(graph_));
    estimate_.nodes_.resize(graph_.size());
    for (const Node* node : order)
      estimate_.nodes_[node->id].outputs.resize(node->output_types.size());
    for (Node* node : order) {
      shapes_.Infer(*node, /*depends_on_batch=*/false);
      if (const size_t index = node->attrs.Int("index");
          node->role == NodeRole::kArg && index < arguments.size()) {
        shapes_.Assume({node, 0}, arguments[index]);
      } else if (const PartialShape& shape = ShapeOf({node, 0});
                 shape.rank() > 0 && !shape.IsFullyKnown() &&
                 (node->traits().placeholder ||
                  node->role != NodeRole::kOrdinary) &&
                 node->inputs.empty()) {
        shapes_.Assume({node, 0}, {PartialShape(Guess(shape))});
      }
      MeasureOutputs(*node);
      MeasureWork(*node);
    }
    return std::move(estimate_);
  }

 private:
  const PartialShape& ShapeOf(Output tensor) const {
    return shapes_.FactsOf(tensor).shape;
  }

  Shape Guess(const PartialShape& shape) const {
    Shape dims = shape.dims();
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis] == PartialShape::kUnknownDim)
        dims[axis] = axis == 0 ? settings_.rows : kGuessedSize;
    }
    return dims;
  }

  double LargestInput(const Node& node) const {
    double largest = 0;
    for (const Output& input : node.inputs) {
      if (!input.type().is_ref || node.traits().writes == Writes::kNothing)
        largest = std::max(largest, estimate_.elements(input));
    }
    return largest;
  }

  void MeasureOutputs(Node& node) {
    for (int index = 0; index < std::ssize(node.output_types); ++index) {
      const PartialShape& shape = ShapeOf({&node, index});
      estimate_.nodes_[node.id].outputs[index] = {
          shape.has_rank()
              ? ProductOf(Guess(shape))
              : std::clamp(LargestInput(node), 1.0, kMostGuessedElements),
          shape.rank() == 0};
    }
  }

  void MeasureWork(Node& node) {
    OfNode& own = estimate_.nodes_[node.id];
    if (const std::optional<FunctionRef> function =
            CalledFunction(graph_, node))
      return AddBody(node, *function, 1);
    if (IsFunctionalControlFlow(node)) {
      for (const FunctionRef& function : BranchesOf(node))
        AddBody(node, function, IsWhile(node) ? RoundsOf(node) : 1);
      return;
    }
    if (OnlyPointsAtValues(node)) return;
    const OpTraits& traits = node.traits();
    const bool works_on_inputs = own.outputs.empty() ||
                                 traits.reduces != Arithmetic::kNone ||
                                 traits.writes != Writes::kNothing;
    const double elements =
        works_on_inputs ? LargestInput(node) : own.outputs[0].elements;
    own.time = kTimeForElement * elements;
    if (traits.cost == OpCost::kProduct) {
      own.flops = 2 * Multiplications(node);
      own.time = std::max(own.time, own.flops);
    } else if (works_on_inputs || traits.is_elementwise()) {
      own.flops = elements;
    }
  }

  double Multiplications(Node& node) const {
    EstimatedOperands operands = {node, {}, Guess(ShapeOf({&node, 0}))};
    for (const Output& input : node.inputs)
      operands.inputs.push_back(Guess(ShapeOf(input)));
    const ProductRule rule = RuleOfProduct(node);
    const double counted = rule != nullptr ? rule(operands) : 0;
    return counted > 0
               ? counted
               : LargestInput(node) * static_cast<double>(settings_.rows);
  }

  double RoundsOf(const Node& loop) const {
    for (const Output& input : loop.inputs) {
      if (input.type().dtype != DType::kVariant || input.node->inputs.empty())
        continue;
      if (const PartialShape& items = ShapeOf(input.node->inputs[0]);
          items.rank() > 1)
        return static_cast<double>(Guess(items)[0]);
    }
    return kGuessedRounds;
  }

  // The costliest of a node's bodies counts.
  void AddBody(const Node& node, const FunctionRef& function, double rounds) {
    if (depth_ == kMostNestedBodies || settings_.nodes_left <= 0) return;
    absl::StatusOr<FunctionBody> made = absl::UnknownError("");
    const bool is_built = settings_.functions != nullptr &&
                          settings_.functions->bodies().contains(function.name);
    if (!is_built) made = InstantiateFunction(graph_, function);
    if (!is_built && !made.ok()) return;
    const Graph& body =
        is_built ? settings_.functions->bodies().at(function.name).graph
                 : made->graph;
    settings_.nodes_left -= body.size() + 1;
    std::vector<TensorFacts> arguments;
    for (size_t i = IsIf(node) || IsCase(node) ? 1 : 0; i < node.inputs.size();
         ++i)
      arguments.push_back(shapes_.FactsOf(node.inputs[i]));
    const absl::StatusOr<Estimate> inner =
        Walk(body, settings_, depth_ + 1).Run(arguments);
    if (!inner.ok()) return;
    OfNode total;
    for (const OfNode& each : inner->nodes_) {
      total.flops += rounds * each.flops;
      total.time += rounds * each.time;
    }
    OfNode& own = estimate_.nodes_[node.id];
    own.flops = std::max(own.flops, total.flops);
    own.time = std::max(own.time, total.time);
  }

  const Graph& graph_;
  Settings& settings_;
  const int depth_;
  const Probe probe_;
  ProbeShapes shapes_;
  Estimate estimate_;
};

absl::StatusOr<Estimate> Estimate::Of(const Graph& graph, int64_t rows,
                                      const KernelRegistry& kernels,
                                      const NestedFunctions* functions) {
  ConstantFolder folder(kernels, graph);
  Walk::Settings settings = {rows, folder, functions};
  return Walk(graph, settings, 0).Run({});
}

double Estimate::bytes(Output tensor) const {
  const DType dtype = tensor.type().dtype;
  return dtype == DType::kInvalid
             ? 0
             : elements(tensor) * static_cast<double>(ElementSize(dtype));
}

bool OnlyPointsAtValues(const Node& node) {
  const OpTraits& traits = node.traits();
  return node.role != NodeRole::kOrdinary || traits.cost == OpCost::kNone ||
         traits.forwards || traits.reshapes || traits.placeholder ||
         traits.holds != Holds::kNothing || traits.reads == Reads::kValue ||
         (traits.shape_only && !traits.is_elementwise());
}

double StateBytes(const Node& node) {
  if (node.traits().holds != Holds::kVariable && !node.traits().large_constant)
    return 0;
  const PartialShape shape = node.attrs.Shape("shape");
  const DType dtype = node.attrs.Type("dtype");
  return shape.IsFullyKnown() && IsPlain(dtype)
             ? ProductOf(shape.dims()) * static_cast<double>(ElementSize(dtype))
             : 0;
}

}  // namespace troupe
