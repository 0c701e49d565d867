// Ops that take parts of a tensor.
#include <algorithm>
#include <bit>

#include "runtime/graph/shapes/shape_rules.h"

namespace troupe {
namespace {

// The indices that a slice takes along one axis.
struct Stride {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = kUnknown;
};

PartialElements Pick(const PartialElements& elements, Stride stride) {
  PartialElements picked;
  for (int64_t i = 0; i < stride.count; ++i) {
    const int64_t index = stride.start + i * stride.step;
    if (index < 0 || index >= std::ssize(elements)) return {};
    picked.push_back(elements[index]);
  }
  return picked;
}

// One position in the begin, end and strides of a StridedSlice.
class SliceEntry {
 public:
  SliceEntry(const ShapeContext& context, int index)
      : context_(context), index_(index) {}

  bool IsIn(const char* mask) const {
    return (context_.attrs().Int(mask) >> index_ & 1) != 0;
  }
  bool IsEllipsis() const { return IsIn("ellipsis_mask"); }
  bool IsNewAxis() const { return !IsEllipsis() && IsIn("new_axis_mask"); }

  Stride Along(int64_t size) const {
    const std::optional<int64_t> step = Value(3);
    if (size < 0 || !step || *step == 0 || !std::in_range<int32_t>(*step))
      return {};
    const int64_t lowest = *step > 0 ? 0 : -1;
    const int64_t highest = size + lowest;
    const auto bound = [&](int input, const char* mask,
                           bool is_low) -> std::optional<int64_t> {
      if (IsIn(mask)) return is_low ? lowest : highest;
      const std::optional<int64_t> value = Value(input);
      if (!value) return std::nullopt;
      return std::clamp(*value < 0 ? *value + size : *value, lowest, highest);
    };
    const std::optional<int64_t> begin = bound(1, "begin_mask", *step > 0);
    const std::optional<int64_t> end = bound(2, "end_mask", *step < 0);
    if (!begin || !end) return {};
    const int64_t distance = *step > 0 ? *end - *begin : *begin - *end;
    return {*begin, *step,
            distance <= 0 ? 0 : (distance - 1) / std::abs(*step) + 1};
  }

  // For an axis that is shrunk away.
  Stride Single(int64_t size) const {
    const std::optional<int64_t> index = Value(1);
    if (size < 0 || !index || IsIn("begin_mask")) return {};
    return {*index < 0 ? *index + size : *index, 1, 1};
  }

 private:
  std::optional<int64_t> Value(int input) const {
    const PartialElements& elements = context_.Facts(input).elements;
    return index_ < std::ssize(elements) ? elements[index_] : std::nullopt;
  }

  const ShapeContext& context_;
  int index_;
};

void StridedSlice(ShapeContext& context) {
  constexpr int kMaskBits = 31;
  const Shape& input = context.Input(0).dims();
  const int64_t count = context.Dims(1, 1)[0];
  if (!context.Input(0).has_rank() || count < 0 || count > kMaskBits ||
      std::popcount(
          static_cast<uint64_t>(context.attrs().Int("ellipsis_mask"))) > 1) {
    return;
  }
  int64_t unnamed = std::ssize(input);  // The axes that no entry takes.
  for (int i = 0; i < count; ++i) {
    const SliceEntry entry(context, i);
    if (!entry.IsEllipsis() && !entry.IsNewAxis()) --unnamed;
  }
  if (unnamed < 0)
    return context.Fail(InvalidArgument("there are too many indices for shape ",
                                        context.Input(0)));
  Shape dims;
  Stride stride;
  int64_t axis = 0;
  for (int i = 0; i < count; ++i) {
    const SliceEntry entry(context, i);
    if (entry.IsEllipsis()) {
      dims = JoinDims(dims, DimRange(input, axis, axis + unnamed));
      axis += unnamed;
    } else if (entry.IsNewAxis()) {
      dims.push_back(1);
    } else if (entry.IsIn("shrink_axis_mask")) {
      stride = entry.Single(input[axis++]);
    } else {
      stride = entry.Along(input[axis++]);
      dims.push_back(stride.count);
    }
  }
  context.SetDims(0, JoinDims(dims, DimRange(input, axis)),
                  input.size() == 1 ? Pick(context.Facts(0).elements, stride)
                                    : PartialElements());
}

void Slice(ShapeContext& context) {
  const std::optional<PartialElements> sizes = context.Elements(2);
  if (!sizes) {
    if (context.Input(0).has_rank())
      context.SetDims(0, Shape(context.Input(0).rank(), kUnknown));
    return;
  }
  PartialElements begins = context.Facts(1).elements;
  begins.resize(sizes->size());
  Shape dims = context.Dims(0, static_cast<int>(sizes->size()));
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const int64_t begin = begins[axis].value_or(kUnknown);
    const bool takes_rest =
        (*sizes)[axis] == -1 && begin >= 0 && dims[axis] >= 0;
    dims[axis] =
        takes_rest ? dims[axis] - begin : (*sizes)[axis].value_or(kUnknown);
  }
  context.SetDims(
      0, dims,
      dims.size() == 1 && begins[0]
          ? Pick(context.Facts(0).elements, {*begins[0], 1, dims[0]})
          : PartialElements());
}

void Unpack(ShapeContext& context) {
  const PartialShape& input = context.Input(0);
  const std::optional<int> axis =
      context.Axis(context.attrs().Int("axis"), input.rank());
  if (!axis) return;
  context.SameDim(input.dims()[*axis], context.num_outputs());
  const Shape dims = JoinDims(DimRange(input.dims(), 0, *axis),
                              DimRange(input.dims(), *axis + 1));
  for (int output = 0; output < context.num_outputs(); ++output)
    context.SetDims(output, dims,
                    dims.empty()
                        ? Pick(context.Facts(0).elements, {output, 1, 1})
                        : PartialElements());
}

// The length of each part of an axis of this size.
Shape SplitSizes(ShapeContext& context, int64_t size, bool is_even) {
  const int count = context.num_outputs();
  if (is_even) {
    if (size >= 0 && size % count != 0)
      context.Fail(InvalidArgument("an axis of size ", size,
                                   " does not split evenly in ", count));
    return Shape(count, size < 0 ? kUnknown : size / count);
  }
  Shape sizes = context.AsShape(1).dims();
  if (std::ssize(sizes) != count) return Shape(count, kUnknown);
  if (const auto open = std::ranges::find(sizes, kUnknown);
      open != sizes.end()) {
    *open = 0;
    int64_t rest = 0;
    for (const int64_t part : sizes) rest = AddDims(rest, part);
    *open = size < 0 || rest < 0 ? kUnknown : size - rest;
  }
  return sizes;
}

template <bool kIsEven>
void Split(ShapeContext& context) {
  const PartialShape& input = context.Input(kIsEven ? 1 : 0);
  if (!input.has_rank()) return;
  const std::optional<int> axis =
      context.Axis(context.Int(kIsEven ? 0 : 2), input.rank());
  Shape dims = axis ? input.dims() : Shape(input.rank(), kUnknown);
  const Shape sizes =
      SplitSizes(context, axis ? dims[*axis] : kUnknown, kIsEven);
  for (int output = 0; output < context.num_outputs(); ++output) {
    if (axis) dims[*axis] = sizes[output];
    context.SetDims(output, dims);
  }
}

template <bool kFromVariable>
void Gather(ShapeContext& context) {
  const PartialShape& source =
      kFromVariable ? context.Facts(0).variable_shape : context.Input(0);
  const PartialShape& indices = context.Input(1);
  int64_t batch_dims = context.attrs().Int("batch_dims");
  if (!indices.has_rank()) return;
  if (batch_dims < 0) batch_dims += indices.rank();
  if (batch_dims < 0 || batch_dims > indices.rank()) return;
  const std::optional<int> axis = context.Axis(
      context.num_inputs() > 2 ? context.Int(2) : batch_dims, source.rank());
  if (!axis || *axis < batch_dims) return;
  PartialElements elements;
  if (source.rank() == 1) {
    const PartialElements& from = context.Facts(0).elements;
    for (const std::optional<int64_t>& index : context.Facts(1).elements)
      elements.push_back(index && *index >= 0 && *index < std::ssize(from)
                             ? from[*index]
                             : std::nullopt);
  }
  const Shape leading = JoinDims(DimRange(source.dims(), 0, *axis),
                                 DimRange(indices.dims(), batch_dims));
  context.SetDims(0, JoinDims(leading, DimRange(source.dims(), *axis + 1)),
                  std::move(elements));
}

void GatherNd(ShapeContext& context) {
  const Shape& indices = context.Input(1).dims();
  if (!context.Input(0).has_rank() || indices.empty() || indices.back() < 0)
    return;
  context.SetDims(0,
                  JoinDims(DimRange(indices, 0, std::ssize(indices) - 1),
                           DimRange(context.Input(0).dims(), indices.back())));
}

}  // namespace

void AddSliceRules(ShapeRules& rules) {
  rules.Add("XlaDynamicSlice", ShapeGivenByInput<2>);
  rules.Add("XlaDynamicUpdateSlice XlaScatter XlaSelectAndScatter",
            ShapeOfInput<0>);
  rules.Add("StridedSlice", StridedSlice);
  rules.Add("Slice", Slice);
  rules.Add("Unpack", Unpack);
  rules.Add("Split", Split</*kIsEven=*/true>);
  rules.Add("SplitV", Split</*kIsEven=*/false>);
  rules.Add("Gather GatherV2", Gather</*kFromVariable=*/false>);
  rules.Add("ResourceGather", Gather</*kFromVariable=*/true>);
  rules.Add("GatherNd", GatherNd);
}

}  // namespace troupe
