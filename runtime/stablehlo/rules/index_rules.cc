// Gathers, scatters and segments, of tensors and of variables. XLA clamps or
// skips an index that is out of range, where TensorFlow fails.
#include <algorithm>
#include <limits>

#include "runtime/kernels/common/arguments.h"
#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

// With a last axis of one, as an index of one number.
Value AsPlaces(Value indices) {
  Shape shape = indices.shape();
  shape.push_back(1);
  return Reshape(indices, shape);
}

// Input 0, or the value of the variable that it names.
absl::StatusOr<Value> Target(const OpContext& op, DType dtype) {
  if (op.As<Value>(0) != nullptr) return op.In(0);
  return op.Read(0, dtype);
}

// The last axis of `places` holds an index for each of the first axes of `x`.
absl::Status CheckPlaces(const OpContext& op, Value places, Value x) {
  const int last = places.rank() - 1;
  TROUPE_REQUIRE(last >= 0 && places.dim(last) <= x.rank());
  for (int64_t axis = 0; axis < places.dim(last); ++axis)
    op.CheckIndices(SliceAlong(places, last, axis, axis + 1), x.dim(axis));
  return absl::OkStatus();
}

absl::Status GatherRule(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Value x, Target(op, op.output_type()));
  const Value indices = op.Indices(1);
  int64_t batch = op.attrs().Int("batch_dims");
  if (batch < 0 && op.num_inputs() > 2) batch += indices.rank();
  int64_t axis = batch;
  if (op.num_inputs() > 2) {
    TROUPE_ASSIGN_OR_RETURN(axis, op.Axis(2, x.rank()));
  }
  TROUPE_REQUIRE(batch >= 0 && batch <= axis && batch <= indices.rank() &&
                 axis < x.rank());
  op.CheckIndices(indices, x.dim(axis));
  const Value own = AsPlaces(indices);
  std::vector<Value> places;
  for (int64_t i = 0; i < batch; ++i) {
    TROUPE_REQUIRE(indices.dim(i) == x.dim(i));
    places.push_back(Iota(op.builder(), own.type(), i));
  }
  places.push_back(own);
  Shape axes = Axes(0, batch);
  axes.push_back(axis);
  Shape offsets = Axes(batch, axis);
  const int64_t rest = axis + indices.rank() - batch;
  for (int64_t i = 0; i < x.rank() - axis - 1; ++i) offsets.push_back(rest + i);
  return op.Give(Gather(x, Concat(places, indices.rank()), axes, offsets));
}

absl::Status GatherPlaces(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Value x, Target(op, op.output_type()));
  const Value places = op.Indices(1);
  TROUPE_RETURN_IF_ERROR(CheckPlaces(op, places, x));
  const int last = places.rank() - 1;
  const int64_t depth = places.dim(last);
  return op.Give(
      Gather(x, places, Axes(0, depth), Axes(last, last + x.rank() - depth)));
}

// Scatters into input 0, which is a tensor or a variable.
absl::Status ScatterInto(OpContext& op, Arithmetic by, Value x, Value places,
                         Value updates) {
  TROUPE_RETURN_IF_ERROR(CheckPlaces(op, places, x));
  places = op.WithoutPadding(places);
  const Value scattered = Scatter(by, x, places, updates);
  const auto* handle = op.As<Handle>(0);
  if (handle == nullptr) return op.Give(scattered);
  // Skipping every update undoes them, without a pass over the whole variable.
  const auto earlier = op.translator().variable(*handle).if_passed;
  if (!earlier) return op.Write(0, scattered);
  return op.Write(0, scattered, [=](Value passed) {
    return Scatter(by, earlier(passed),
                   Select(passed, places, Number(places, -1)), updates);
  });
}

absl::Status ScatterRows(OpContext& op, Arithmetic by) {
  Value updates = op.In(2);
  TROUPE_ASSIGN_OR_RETURN(const Value x, op.Read(0, updates.dtype()));
  TROUPE_REQUIRE(x.rank() > 0);
  const Value indices = op.Indices(1);
  if (updates.rank() == 0) {
    Shape shape = indices.shape();
    shape.insert(shape.end(), x.shape().begin() + 1, x.shape().end());
    updates = BroadcastTo(updates, shape);
  }
  return ScatterInto(op, by, x, AsPlaces(indices), updates);
}

absl::Status ScatterPlaces(OpContext& op, Arithmetic by) {
  TROUPE_ASSIGN_OR_RETURN(const Value x, Target(op, op.In(2).dtype()));
  TROUPE_REQUIRE(op.In(1).rank() >= 2);
  return ScatterInto(op, by, x, op.Indices(1), op.In(2));
}

absl::Status ScatterIntoZeros(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, op.IntVector(2));
  TROUPE_REQUIRE(op.In(0).rank() >= 2);
  return ScatterInto(op, Arithmetic::kAdd,
                     Zeros(op.builder(), {op.In(1).dtype(), shape}),
                     op.Indices(0), op.In(1));
}

// An empty segment has the most extreme finite number, and a negative id leaves
// its row out.
absl::Status Segments(OpContext& op, Arithmetic by) {
  const Value data = op.In(0);
  const Value ids = op.Indices(1);
  TROUPE_ASSIGN_OR_RETURN(const int64_t count, op.Int(2));
  TROUPE_REQUIRE(ids.rank() <= data.rank());
  Shape shape = {count};
  shape.insert(shape.end(), data.shape().begin() + ids.rank(),
               data.shape().end());
  Value start = Identity(op.builder(), by, data.dtype());
  if (IsFloating(data.dtype()) &&
      (by == Arithmetic::kMaximum || by == Arithmetic::kMinimum)) {
    TROUPE_REQUIRE(op.output_type() == data.dtype());
    const double most = data.dtype() == DType::kFloat
                            ? std::numeric_limits<float>::max()
                            : std::numeric_limits<double>::max();
    start = Number(data, by == Arithmetic::kMaximum ? -most : most);
    op.Check(Equal(data, data));
  }
  TROUPE_REQUIRE(op.num_inputs() == 3 || op.In(3).shape() == shape);
  op.Check(ids < op.builder().Integer(DType::kInt64, count));
  const Value segments = Scatter(by, BroadcastTo(start, shape),
                                 AsPlaces(op.WithoutPadding(ids)), data);
  return op.Give(op.num_inputs() > 3 ? op.In(3) + segments : segments);
}

// The indices decide the result's length. It is mostly used on shapes.
absl::Status Stitch(OpContext& op) {
  const int count = op.num_inputs() / 2;
  std::vector<int64_t> sources;
  std::vector<Value> rows;
  int64_t next = 0;
  for (int i = 0; i < count; ++i) {
    TROUPE_ASSIGN_OR_RETURN(const Shape indices, op.Ints(i));
    const Value data = op.In(count + i);
    const Shape& leading = op.In(i).shape();
    TROUPE_REQUIRE(
        leading.size() <= data.shape().size() &&
        std::equal(leading.begin(), leading.end(), data.shape().begin()));
    Shape shape = {std::ssize(indices)};
    shape.insert(shape.end(), data.shape().begin() + leading.size(),
                 data.shape().end());
    rows.push_back(Reshape(data, shape));
    for (const int64_t index : indices) {
      constexpr int64_t kMostRows = int64_t{1} << 20;
      TROUPE_REQUIRE(index >= 0 && index < kMostRows);
      sources.resize(std::max<size_t>(sources.size(), index + 1), -1);
      sources[index] = next++;
    }
  }
  TROUPE_REQUIRE(std::ranges::count(sources, -1) == 0);
  const Value all = Concat(rows, 0);
  return op.Give(
      Gather(all, AsPlaces(op.builder().Constant(Tensor::Vector(sources))), {0},
             Axes(1, all.rank())));
}

}  // namespace

void AddIndexRules(Rules& rules) {
  rules.Add("Gather GatherV2 ResourceGather", {GatherRule});
  rules.Add("GatherNd ResourceGatherNd", {GatherPlaces});
  rules.Add("ScatterNd", {ScatterIntoZeros, true});
  rules.Add("DynamicStitch", {Stitch});
  const auto add = [&](const char* ops, auto rule, Arithmetic by,
                       bool widens = false) {
    rules.Add(ops, {[=](OpContext& op) { return rule(op, by); }, widens});
  };
  using enum Arithmetic;
  add("ResourceScatterUpdate ScatterUpdate", ScatterRows, kNone);
  add("ResourceScatterAdd ScatterAdd", ScatterRows, kAdd);
  add("ResourceScatterSub ScatterSub", ScatterRows, kSubtract);
  add("ResourceScatterMul ScatterMul", ScatterRows, kMultiply);
  add("ResourceScatterNdUpdate ScatterNdUpdate TensorScatterUpdate",
      ScatterPlaces, kNone);
  add("ResourceScatterNdAdd ScatterNdAdd TensorScatterAdd", ScatterPlaces,
      kAdd);
  add("ResourceScatterNdSub ScatterNdSub TensorScatterSub", ScatterPlaces,
      kSubtract);
  add("UnsortedSegmentSum _AddToSegments", Segments, kAdd, true);
  add("UnsortedSegmentProd", Segments, kMultiply, true);
  add("UnsortedSegmentMax", Segments, kMaximum, true);
  add("UnsortedSegmentMin", Segments, kMinimum, true);
}

}  // namespace troupe::hlo
