// The ops that passes make for replicas, microbatches and shards. See
// runtime/kernels/training for what they do.
#include "runtime/core/share.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

Value Flat(Value x) { return Reshape(x, {x.size()}); }

// The elements of the first `count` inputs, one after another.
Value JoinedElements(const OpContext& op, int count) {
  std::vector<Value> parts = op.Inputs(0, count);
  for (Value& part : parts) part = Flat(part);
  return Concat(parts, 0);
}

absl::Status UnpackBucket(OpContext& op) {
  TROUPE_REQUIRE(op.In(0).rank() == 1);
  std::vector<Value> values;
  int64_t begin = 0;
  for (const Value like : op.Inputs(1, op.num_inputs())) {
    values.push_back(Reshape(
        SliceAlong(op.In(0), 0, begin, begin + like.size()), like.shape()));
    begin += like.size();
  }
  return op.GiveValues(values);
}

absl::Status SplitChunks(OpContext& op) {
  const Value flat = Flat(op.In(0));
  const int parts = op.num_outputs();
  std::vector<Value> chunks;
  for (int i = 0; i < parts; ++i)
    chunks.push_back(SliceAlong(flat, 0, ChunkStart(flat.size(), i, parts),
                                ChunkStart(flat.size(), i + 1, parts)));
  return op.GiveValues(chunks);
}

absl::StatusOr<Share> ShareOf(const OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor share, op.Elements(1));
  return Share::FromTensor(share);
}

// `x` with its batch axis as two: the copies of the batch, and its rows.
absl::StatusOr<Value> ByGroups(const OpContext& op, Value x) {
  const int64_t axis = op.attrs().Int("axis");
  const int64_t groups = op.attrs().Int("groups");
  TROUPE_REQUIRE(axis < x.rank() && x.dim(axis) % groups == 0);
  Shape shape = x.shape();
  shape[axis] /= groups;
  shape.insert(shape.begin() + axis, groups);
  return Reshape(x, shape);
}

absl::Status GiveUngrouped(OpContext& op, Value x) {
  TROUPE_RETURN_IF_ERROR(op.builder().status());
  const int64_t axis = op.attrs().Int("axis");
  Shape shape = x.shape();
  shape[axis + 1] *= shape[axis];
  shape.erase(shape.begin() + axis);
  return op.Give(Reshape(x, shape));
}

absl::Status TakeRows(OpContext& op) {
  const int64_t axis = op.attrs().Int("axis");
  if (axis < op.In(0).rank() && op.In(0).dim(axis) == 1)
    return op.Give(op.In(0));
  TROUPE_ASSIGN_OR_RETURN(const Share share, ShareOf(op));
  TROUPE_ASSIGN_OR_RETURN(const Value x, ByGroups(op, op.In(0)));
  const int64_t first = NumElements({x.dim(axis + 1), share.first});
  const int64_t end = NumElements({x.dim(axis + 1), share.end});
  TROUPE_REQUIRE(first % share.rows == 0 && end % share.rows == 0 && end >= 0);
  return GiveUngrouped(
      op, SliceAlong(x, axis + 1, first / share.rows, end / share.rows));
}

absl::Status JoinRows(OpContext& op) {
  std::vector<Value> parts = op.Inputs(0, op.num_inputs());
  for (Value& part : parts) {
    TROUPE_ASSIGN_OR_RETURN(part, ByGroups(op, part));
  }
  return GiveUngrouped(op, Concat(parts, op.attrs().Int("axis") + 1));
}

absl::Status Weigh(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Share share, ShareOf(op));
  TROUPE_REQUIRE(IsFloating(op.output_type()));
  const double fraction = static_cast<double>(share.end - share.first) /
                          static_cast<double>(share.rows);
  return op.Give(op.In(0) *
                 (op.attrs().Bool("inverse") ? 1 / fraction : fraction));
}

absl::Status FirstTerm(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Share share, ShareOf(op));
  return op.Give(share.first == 0 ? op.In(0)
                                  : Zeros(op.builder(), op.In(0).type()));
}

}  // namespace

void AddExchangeRules(Rules& rules) {
  rules.Add("_PackBucket", {[](OpContext& op) {
              return op.Give(JoinedElements(op, op.num_inputs()));
            }});
  rules.Add("_JoinChunks", {[](OpContext& op) {
              const int chunks = op.num_inputs() - 1;
              return op.Give(
                  Reshape(JoinedElements(op, chunks), op.In(chunks).shape()));
            }});
  rules.Add("_UnpackBucket", {UnpackBucket});
  rules.Add("_SplitChunks", {SplitChunks});
  rules.Add("_TakeRows", {TakeRows});
  rules.Add("_JoinRows", {JoinRows});
  rules.Add("_Weigh", {Weigh, true});
  rules.Add("_FirstTerm", {FirstTerm});
}

}  // namespace troupe::hlo
