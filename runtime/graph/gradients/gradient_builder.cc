#include "runtime/graph/gradients/gradient_builder.h"

#include <bit>
#include <utility>

namespace troupe {

Attributes OneAttribute(const char* name, AttrValue value) {
  Attributes attrs;
  attrs.Set(name, std::move(value));
  return attrs;
}

GradientBuilder::GradientBuilder(Graph& graph, std::string scope,
                                 int64_t& budget)
    : graph_(graph),
      scope_(std::move(scope)),
      budget_(budget),
      stem_(scope_ + "/") {
  stand_in_.output_types = {{DType::kFloat}};
}

void GradientBuilder::Follow(const Node& forward) {
  stem_ = absl::StrCat(scope_, "/", forward.name, "_grad/");
  device_ = forward.device;
}

void GradientBuilder::Spend(int64_t nodes) {
  budget_ -= nodes;
  if (budget_ < 0)
    Fail(ResourceExhausted("the gradient needs more than ", kMaxNodes,
                           " nodes"));
}

Output GradientBuilder::Fail(const absl::Status& error) {
  status_.Update(error);
  return {&stand_in_, 0};
}

Output GradientBuilder::Add(NodeSpec spec) {
  Spend(1);
  if (!status_.ok()) return Fail(status_);
  if (graph_.ops().Find(spec.op) == nullptr)
    return Fail(
        Unimplemented("it needs the op ", spec.op, ", which is unknown"));
  spec.name =
      graph_.UniqueName(spec.name.empty() ? stem_ + spec.op : spec.name);
  const absl::StatusOr<Node*> node = graph_.AddNode(std::move(spec));
  return node.ok() ? Output{*node, 0} : Fail(node.status());
}

Output GradientBuilder::Shared(NodeSpec spec, std::string key) {
  absl::StrAppend(&key, " ", spec.op, " ", spec.device);
  for (const Output& input : spec.inputs)
    absl::StrAppend(&key, " ", input.node->id, ":", input.index);
  Output& known = shared_[key];
  if (known.node == nullptr) known = Add(std::move(spec));
  return known;
}

Output GradientBuilder::Op(const char* op, absl::Span<const Output> inputs,
                           const Attributes& attrs) {
  NodeSpec spec = {"", op, {inputs.begin(), inputs.end()}, attrs, device_};
  return attrs.entries().empty() ? Shared(std::move(spec), "")
                                 : Add(std::move(spec));
}

Output GradientBuilder::Pick(Output first, int index) {
  if (!status_.ok()) return Fail(status_);
  const absl::StatusOr<Output> output = OutputOf(first.node, index);
  return output.ok() ? *output : Fail(output.status());
}

Output GradientBuilder::Numbers(const std::vector<double>& values,
                                bool is_vector, DType dtype) {
  const bool is_direct = dtype == DType::kFloat || dtype == DType::kInt32 ||
                         dtype == DType::kInt64;
  const DType stored = is_direct ? dtype : DType::kDouble;
  Tensor tensor =
      Tensor::Allocate(stored, Shape(is_vector ? 1 : 0, std::ssize(values)))
          .value();
  std::string key =
      absl::StrCat(static_cast<int>(stored), is_vector ? "[" : "");
  for (size_t i = 0; i < values.size(); ++i) {
    absl::StrAppend(&key, ",", std::bit_cast<uint64_t>(values[i]));
    if (stored == DType::kFloat) {
      tensor.data<float>()[i] = static_cast<float>(values[i]);
    } else if (stored == DType::kInt32) {
      tensor.data<int32_t>()[i] = static_cast<int32_t>(values[i]);
    } else if (stored == DType::kInt64) {
      tensor.data<int64_t>()[i] = static_cast<int64_t>(values[i]);
    } else {
      tensor.data<double>()[i] = values[i];
    }
  }
  NodeSpec spec = {.op = "Const"};
  spec.attrs.Set("dtype", AttrValue::Type(stored));
  spec.attrs.Set("value", AttrValue::OfTensor(std::move(tensor)));
  const Output constant = Shared(std::move(spec), std::move(key));
  if (stored == dtype) return constant;
  return Shared({"",
                 "Cast",
                 {constant},
                 OneAttribute("DstT", AttrValue::Type(dtype)),
                 device_},
                DTypeName(dtype));
}

Output GradientBuilder::Int(int64_t value) {
  return Numbers({static_cast<double>(value)}, false, DType::kInt32);
}

Output GradientBuilder::ShapeOf(Output tensor) {
  // It runs where the tensor is, so that only the shape travels.
  return Shared({.op = tensor.type().dtype == DType::kResource ? "VariableShape"
                                                               : "Shape",
                 .inputs = {tensor}},
                "");
}

Output GradientBuilder::ZerosLike(Output tensor, DType dtype) {
  if (tensor.type().dtype == DType::kVariant) return Op("ZerosLike", {tensor});
  if (tensor.type().dtype != DType::kResource) dtype = tensor.type().dtype;
  // A loop then has to keep only the shape for its gradient.
  return Op("Fill", {ShapeOf(tensor), Numbers({0}, false, dtype)});
}

Output GradientBuilder::Total(absl::Span<const Output> terms) {
  return terms.size() == 1 ? terms[0] : Op("AddN", terms);
}

}  // namespace troupe
