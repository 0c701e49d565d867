#include "runtime/graph/shapes/shape_rules.h"

#include <algorithm>
#include <utility>

namespace troupe {

PartialShape CommonShape(const PartialShape& a, const PartialShape& b) {
  if (!a.has_rank() || a.rank() != b.rank()) return {};
  Shape dims = a.dims();
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (dims[axis] != b.dims()[axis]) dims[axis] = kUnknown;
  }
  return PartialShape(std::move(dims));
}

TensorFacts TensorFacts::Of(const Tensor& value) {
  PartialElements elements;
  if (value.size() <= kMaxElements) {
    if (value.dtype() == DType::kInt32)
      elements.assign(value.flat<int32_t>().begin(),
                      value.flat<int32_t>().end());
    if (value.dtype() == DType::kInt64)
      elements.assign(value.flat<int64_t>().begin(),
                      value.flat<int64_t>().end());
  }
  return {PartialShape(value.shape()), std::move(elements)};
}

TensorFacts TensorFacts::Common(const TensorFacts& a, const TensorFacts& b) {
  return {CommonShape(a.shape, b.shape),
          a.shape == b.shape && a.elements == b.elements ? a.elements
                                                         : PartialElements(),
          CommonShape(a.variable_shape, b.variable_shape)};
}

int64_t AddDims(int64_t a, int64_t b) {
  int64_t sum = 0;
  return a < 0 || b < 0 || __builtin_add_overflow(a, b, &sum) ? kUnknown : sum;
}

int64_t MultiplyDims(int64_t a, int64_t b) { return NumElements({a, b}); }

Shape DimRange(const Shape& dims, int64_t begin, int64_t end) {
  end = std::clamp<int64_t>(end, 0, std::ssize(dims));
  return Shape(dims.begin() + std::clamp<int64_t>(begin, 0, end),
               dims.begin() + end);
}

Shape JoinDims(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

const TensorFacts& NoFacts() {
  static const auto* const kNothing = new TensorFacts;
  return *kNothing;
}

std::optional<PartialElements> ElementsOf(const TensorFacts& facts) {
  if (!facts.elements.empty()) return facts.elements;
  const int64_t count = NumElements(facts.shape.dims());
  if (!facts.shape.has_rank() || count < 0 || count > TensorFacts::kMaxElements)
    return std::nullopt;
  return PartialElements(count);
}

std::optional<Shape> KnownElements(const TensorFacts& facts) {
  if (!facts.shape.has_rank() ||
      NumElements(facts.shape.dims()) != std::ssize(facts.elements))
    return std::nullopt;
  Shape values;
  for (const std::optional<int64_t>& element : facts.elements) {
    if (!element) return std::nullopt;
    values.push_back(*element);
  }
  return values;
}

const TensorFacts& ShapeContext::Facts(int input) const {
  return input >= 0 && input < num_inputs() ? *inputs_[input] : NoFacts();
}

std::vector<TensorFacts> ShapeContext::InputFacts(int first) const {
  std::vector<TensorFacts> facts;
  for (int input = first; input < num_inputs(); ++input)
    facts.push_back(Facts(input));
  return facts;
}

std::optional<int64_t> ShapeContext::Int(int input) const {
  const PartialElements& elements = Facts(input).elements;
  return elements.size() == 1 ? elements[0] : std::nullopt;
}

int64_t ShapeContext::AsDim(int input) const {
  return std::max(Int(input).value_or(kUnknown), kUnknown);
}

PartialShape ShapeContext::AsShape(int input) const {
  const std::optional<PartialElements> elements = Elements(input);
  if (!elements || Input(input).rank() != 1) return {};
  Shape dims;
  for (const auto& element : *elements)
    dims.push_back(std::max(element.value_or(kUnknown), kUnknown));
  return PartialShape(std::move(dims));
}

std::vector<TensorFacts> ShapeContext::Call(const FunctionRef& function,
                                            int first) {
  return Call(function, InputFacts(first));
}

std::vector<TensorFacts> ShapeContext::Call(
    const FunctionRef& function, const std::vector<TensorFacts>& arguments) {
  std::vector<TensorFacts> results = calls_.ResultsOf(function, arguments);
  if (results.size() != outputs_.size()) results.assign(outputs_.size(), {});
  return results;
}

Shape ShapeContext::Dims(int input, int rank) {
  const PartialShape& shape = Input(input);
  if (shape.rank() == rank) return shape.dims();
  if (shape.has_rank())
    Fail(InvalidArgument("input ", input, " must have rank ", rank,
                         ", but has shape ", shape));
  return Shape(rank, kUnknown);
}

std::optional<int> ShapeContext::Axis(std::optional<int64_t> axis, int rank) {
  if (!axis || rank < 0) return std::nullopt;
  if (*axis >= -rank && *axis < rank) return *axis < 0 ? *axis + rank : *axis;
  Fail(InvalidArgument("axis ", *axis, " is out of range for rank ", rank));
  return std::nullopt;
}

int64_t ShapeContext::SameDim(int64_t a, int64_t b) {
  if (a >= 0 && b >= 0 && a != b)
    Fail(InvalidArgument("dimensions ", a, " and ", b, " must be equal"));
  return std::max(a, b);
}

PartialShape ShapeContext::SameShape(const PartialShape& a,
                                     const PartialShape& b) {
  const std::optional<PartialShape> merged = a.Merge(b);
  if (!merged)
    Fail(InvalidArgument("shapes ", a, " and ", b, " must be equal"));
  return merged.value_or(a);
}

PartialShape ShapeContext::Broadcast(const PartialShape& a,
                                     const PartialShape& b) {
  if (!a.has_rank() || !b.has_rank()) return {};
  if (a.rank() < b.rank()) return Broadcast(b, a);
  Shape dims = a.dims();
  int64_t* dim = dims.data() + (a.rank() - b.rank());
  for (const int64_t other : b.dims()) {
    if (*dim == 1 || (*dim == kUnknown && other != 1)) {
      *dim = other;
    } else if (other != 1 && other != kUnknown && other != *dim) {
      Fail(InvalidArgument("shapes ", a, " and ", b, " do not broadcast"));
    }
    ++dim;
  }
  return PartialShape(std::move(dims));
}

void ShapeContext::SetFacts(int output, TensorFacts facts) {
  if (output < num_outputs()) outputs_[output] = std::move(facts);
}

void ShapeContext::SetDims(int output, Shape dims, PartialElements elements) {
  for (int64_t& dim : dims) dim = std::max(dim, kUnknown);
  SetFacts(output, {PartialShape(std::move(dims)), std::move(elements)});
}

std::vector<TensorFacts> ShapeContext::TakeOutputs() {
  if (!status_.ok()) outputs_.clear();
  outputs_.resize(node_.output_types.size());
  return std::move(outputs_);
}

void BroadcastInputs(ShapeContext& context) {
  PartialShape shape = context.Input(0);
  for (int input = 1; input < context.num_inputs(); ++input)
    shape = context.Broadcast(shape, context.Input(input));
  context.Set(0, std::move(shape));
}

ShapeRule FindShapeRule(const OpSchema& op) {
  static const ShapeRules* const kRules = [] {
    auto* rules = new ShapeRules;
    for (const auto add :
         {AddArrayRules, AddFlowRules, AddImageRules, AddMathRules, AddNnRules,
          AddSliceRules, AddTextRules})
      add(*rules);
    return rules;
  }();
  const ShapeRule own = kRules->Find(op.name);
  return own == nullptr && op.traits.is_elementwise() ? BroadcastInputs : own;
}

}  // namespace troupe
