// Ops that measure, reshape, join and repeat tensors.
#include <algorithm>

#include "runtime/graph/shapes/shape_rules.h"

namespace troupe {
namespace {

std::optional<int64_t> IfKnown(int64_t dim) {
  return dim >= 0 ? std::optional(dim) : std::nullopt;
}

int64_t SizeOf(const PartialShape& shape) {
  return shape.has_rank() ? NumElements(shape.dims()) : kUnknown;
}

void SetShapeVector(ShapeContext& context, int output,
                    const PartialShape& shape) {
  PartialElements elements;
  for (const int64_t dim : shape.dims()) elements.push_back(IfKnown(dim));
  context.SetDims(output, {shape.rank()}, std::move(elements));
}

void ShapeVectors(ShapeContext& context) {
  for (int i = 0; i < context.num_inputs(); ++i)
    SetShapeVector(context, i, context.Input(i));
}

void VariableShape(ShapeContext& context) {
  SetShapeVector(context, 0, context.Facts(0).variable_shape);
}

void Size(ShapeContext& context) {
  context.SetDims(0, {}, {IfKnown(SizeOf(context.Input(0)))});
}

void Rank(ShapeContext& context) {
  context.SetDims(0, {}, {IfKnown(context.Input(0).rank())});
}

void Reshape(ShapeContext& context) {
  const PartialShape target = context.AsShape(1);
  if (!target.has_rank()) return;
  Shape dims = target.dims();
  const int64_t size = SizeOf(context.Input(0));
  const auto open = std::ranges::find(dims, kUnknown);
  if (size >= 0 && open != dims.end()) {
    *open = 1;
    const int64_t rest = NumElements(dims);
    *open = rest > 0 ? size / rest : kUnknown;
  }
  if (size >= 0 && NumElements(dims) >= 0 && NumElements(dims) != size)
    context.Fail(
        InvalidArgument("cannot reshape ", context.Input(0), " to ", target));
  context.SetDims(0, std::move(dims), context.Facts(0).elements);
}

// `shape` with a new axis, or as much as its rank if that is all that is known.
Shape WithAxis(ShapeContext& context, const PartialShape& shape,
               std::optional<int64_t> given, int64_t size) {
  const std::optional<int> axis = context.Axis(given, shape.rank() + 1);
  if (!axis) return Shape(shape.rank() + 1, kUnknown);
  Shape dims = shape.dims();
  dims.insert(dims.begin() + *axis, size);
  return dims;
}

void ExpandDims(ShapeContext& context) {
  if (context.Input(0).has_rank())
    context.SetDims(0, WithAxis(context, context.Input(0), context.Int(1), 1),
                    context.Facts(0).elements);
}

void OneHot(ShapeContext& context) {
  if (context.Input(0).has_rank())
    context.SetDims(0, WithAxis(context, context.Input(0),
                                context.attrs().Int("axis"), context.AsDim(1)));
}

void Squeeze(ShapeContext& context) {
  const PartialShape& input = context.Input(0);
  const std::vector<int64_t>& listed = context.attrs().Ints("squeeze_dims");
  if (!input.has_rank() || (listed.empty() && !input.IsFullyKnown())) return;
  std::vector<bool> is_dropped(input.rank());
  for (const int64_t given : listed) {
    const std::optional<int> axis = context.Axis(given, input.rank());
    if (!axis) return;
    context.SameDim(input.dims()[*axis], 1);
    is_dropped[*axis] = true;
  }
  Shape dims;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (listed.empty() ? input.dims()[axis] != 1 : !is_dropped[axis])
      dims.push_back(input.dims()[axis]);
  }
  context.SetDims(0, std::move(dims), context.Facts(0).elements);
}

// The elements of inputs [begin, end), one after another.
PartialElements JoinElements(const ShapeContext& context, int begin, int end) {
  PartialElements joined;
  for (int input = begin; input < end; ++input) {
    const std::optional<PartialElements> part = context.Elements(input);
    if (!part || std::ssize(joined) > TensorFacts::kMaxElements) return {};
    joined.insert(joined.end(), part->begin(), part->end());
  }
  return joined;
}

void Pack(ShapeContext& context) {
  const int count = context.num_inputs();
  PartialShape item;
  for (int input = 0; input < count; ++input)
    item = context.SameShape(item, context.Input(input));
  if (!item.has_rank()) return;
  const std::optional<int> axis =
      context.Axis(context.attrs().Int("axis"), item.rank() + 1);
  context.SetDims(
      0, WithAxis(context, item, axis, count),
      axis == 0 ? JoinElements(context, 0, count) : PartialElements());
}

template <bool kAxisIsFirst>
void Concat(ShapeContext& context) {
  const int begin = kAxisIsFirst ? 1 : 0;
  const int end = begin + context.num_inputs() - 1;
  int rank = -1;
  for (int input = begin; input < end; ++input) {
    if (context.Input(input).rank() == 0) return;  // Old graphs join scalars.
    rank = std::max(rank, context.Input(input).rank());
  }
  if (rank < 0) return;
  Shape dims(rank, kUnknown);
  const std::optional<int> joined =
      context.Axis(context.Int(kAxisIsFirst ? 0 : end), rank);
  if (!joined) return context.SetDims(0, std::move(dims));
  dims[*joined] = 0;
  for (int input = begin; input < end; ++input) {
    const Shape part = context.Dims(input, rank);
    for (int axis = 0; axis < rank; ++axis)
      dims[axis] = axis == *joined ? AddDims(dims[axis], part[axis])
                                   : context.SameDim(dims[axis], part[axis]);
  }
  context.SetDims(
      0, std::move(dims),
      joined == 0 ? JoinElements(context, begin, end) : PartialElements());
}

void ConcatOffset(ShapeContext& context) {
  for (int output = 0; output < context.num_outputs(); ++output)
    context.Set(output, context.Input(output + 1));
}

void Fill(ShapeContext& context) {
  TensorFacts facts{context.AsShape(0)};
  if (const auto elements = ElementsOf(facts))
    facts.elements.assign(elements->size(), context.Int(1));
  context.SetFacts(0, std::move(facts));
}

// The first input's dimensions, if its rank is known or is the length of the
// second input.
std::optional<Shape> DimsMatchingSecondInput(ShapeContext& context) {
  if (context.Input(0).has_rank()) return context.Input(0).dims();
  const Shape& other = context.Input(1).dims();
  if (other.empty() || other[0] < 0 || other[0] > kMaxRank) return std::nullopt;
  return Shape(other[0], kUnknown);
}

// Element `index` of the second input, if that has `count`.
std::optional<int64_t> Setting(const ShapeContext& context, size_t index,
                               size_t count) {
  const PartialElements& elements = context.Facts(1).elements;
  return elements.size() == count ? elements[index] : std::nullopt;
}

void Tile(ShapeContext& context) {
  std::optional<Shape> dims = DimsMatchingSecondInput(context);
  if (!dims) return;
  for (size_t axis = 0; axis < dims->size(); ++axis)
    (*dims)[axis] = MultiplyDims(
        (*dims)[axis], Setting(context, axis, dims->size()).value_or(kUnknown));
  context.SetDims(0, *dims);
}

void Pad(ShapeContext& context) {
  std::optional<Shape> dims = DimsMatchingSecondInput(context);
  if (!dims) return;
  for (size_t side = 0; side < 2 * dims->size(); ++side)
    (*dims)[side / 2] =
        AddDims((*dims)[side / 2],
                Setting(context, side, 2 * dims->size()).value_or(kUnknown));
  context.SetDims(0, *dims);
}

void Transpose(ShapeContext& context) {
  const std::optional<Shape> input = DimsMatchingSecondInput(context);
  if (!input) return;
  Shape dims;
  for (size_t i = 0; i < input->size(); ++i) {
    const auto axis = context.Axis(Setting(context, i, input->size()),
                                   static_cast<int>(input->size()));
    dims.push_back(axis ? (*input)[*axis] : kUnknown);
  }
  context.SetDims(0, std::move(dims));
}

void VectorsOfUnknownLength(ShapeContext& context) {
  for (int output = 0; output < context.num_outputs(); ++output)
    context.SetDims(output, {kUnknown});
}

void Where(ShapeContext& context) {
  context.SetDims(0, {kUnknown, context.Input(0).rank()});
}

}  // namespace

void AddArrayRules(ShapeRules& rules) {
  rules.Add(
      "InvertPermutation MatrixBandPart MatrixSetDiagV3 Reverse "
      "ReverseSequence ReverseV2 Roll "
      "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub "
      "TensorScatterUpdate "
      "TensorStridedSliceUpdate",
      ShapeOfInput<0>);
  rules.Add("Empty StridedSliceGrad", ShapeGivenByInput<0>);
  rules.Add("BroadcastTo SparseToDense", ShapeGivenByInput<1>);
  rules.Add("ScatterNd", ShapeGivenByInput<2>);
  rules.Add("Shape ShapeN", ShapeVectors);
  rules.Add("VariableShape", VariableShape);
  rules.Add("Size", Size);
  rules.Add("Rank", Rank);
  rules.Add("Reshape", Reshape);
  rules.Add("ExpandDims", ExpandDims);
  rules.Add("OneHot", OneHot);
  rules.Add("Squeeze", Squeeze);
  rules.Add("Pack", Pack);
  rules.Add("Concat", Concat</*kAxisIsFirst=*/true>);
  rules.Add("ConcatV2", Concat</*kAxisIsFirst=*/false>);
  rules.Add("ConcatOffset", ConcatOffset);
  rules.Add("Fill", Fill);
  rules.Add("Tile", Tile);
  rules.Add("MirrorPad Pad PadV2", Pad);
  rules.Add("ConjugateTranspose Transpose", Transpose);
  rules.Add(
      "BroadcastArgs BroadcastGradientArgs ListDiff Unique UniqueWithCounts",
      VectorsOfUnknownLength);
  rules.Add("Where", Where);
}

}  // namespace troupe
