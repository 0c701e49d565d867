// Sets, each of which is a row along the last axis of a dense or sparse tensor.
// Keras 2 checks the shape of sample weights with them.
#include <algorithm>
#include <string>

#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/composite/composite_kernels.h"
#include "runtime/kernels/composite/sparse_tensor.h"

namespace troupe {
namespace {

struct SetMembers {
  Tensor values;  // A vector.
  Tensor set_of;  // For each value, the flat position of its set in `shape`.
  Shape shape;    // Without the axis along which a set lies.
};

absl::StatusOr<SetMembers> DenseMembers(const KernelContext& context,
                                        const Tensor& sets) {
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(sets, 2, "a tensor of sets"));
  SetMembers members = {
      .values = sets.Reinterpreted(sets.dtype(), {sets.size()}),
      .shape = Shape(sets.shape().begin(), sets.shape().end() - 1)};
  TROUPE_ASSIGN_OR_RETURN(members.set_of, IndexVector(context, sets.size()));
  for (int64_t i = 0; i < sets.size(); ++i)
    members.set_of.data<int64_t>()[i] = i / sets.shape().back();
  return members;
}

absl::StatusOr<SetMembers> SparseMembers(const KernelContext& context,
                                         int first_input, bool check_order) {
  TROUPE_ASSIGN_OR_RETURN(const SparseTensor sets,
                          SparseTensor::OfInputs(context, first_input));
  if (sets.rank() < 2 || NumElements(sets.shape) < 0)
    return InvalidArgument("sets cannot lie in a tensor of shape ", sets.shape);
  TROUPE_RETURN_IF_ERROR(check_order ? sets.CheckBoundsAndOrder()
                                     : sets.CheckBounds());
  SetMembers members = {
      .values = sets.values,
      .shape = Shape(sets.shape.begin(), sets.shape.end() - 1)};
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor outer,
      PickColumns(context, sets.indices, FirstAxes(sets.rank() - 1)));
  TROUPE_ASSIGN_OR_RETURN(
      members.set_of, FlatIndices(context, outer, sets.size(), members.shape));
  return members;
}

// A group for each distinct member of each set.
absl::StatusOr<EntryGroups> DistinctMembers(const KernelContext& context,
                                            const SetMembers& members) {
  Tensor values = members.values;
  const bool is_text = values.dtype() == DType::kString;
  if (!is_text) {
    TROUPE_ASSIGN_OR_RETURN(values, AsIndices(context, values));
  }
  const int64_t* set_of = members.set_of.data<int64_t>();
  return EntryGroups::Of(context, values.size(), [&](int64_t a, int64_t b) {
    if (set_of[a] != set_of[b]) return set_of[a] < set_of[b] ? -1 : 1;
    if (is_text)
      return values.data<std::string>()[a].compare(
          values.data<std::string>()[b]);
    return CompareIndices({values.data<int64_t>() + a, 1},
                          {values.data<int64_t>() + b, 1});
  });
}

void RequireMembers(KernelSetup& setup) {
  const DType dtype = setup.attrs.Type("T");
  if (dtype == DType::kUint64 || (!IsInteger(dtype) && dtype != DType::kString))
    setup.Fail(UnsupportedType(dtype));
}

// An operand is dense if it is one input, and sparse if it is three. A dense
// one comes first. The result is sparse.
class SetOperationKernel final : public Kernel {
 public:
  explicit SetOperationKernel(KernelSetup& setup)
      : check_order_(setup.attrs.Bool("validate_indices")) {
    RequireMembers(setup);
    const std::string operation = setup.attrs.String("set_operation");
    keeps_first_ = operation == "union" || operation == "a-b";
    keeps_second_ = operation == "union" || operation == "b-a";
    keeps_shared_ = operation == "union" || operation == "intersection";
    if (!keeps_first_ && !keeps_second_ && !keeps_shared_)
      setup.Fail(
          InvalidArgument("there is no set_operation '", operation, "'"));
  }

  absl::Status Compute(KernelContext& context) override {
    const int inputs = context.num_inputs();
    TROUPE_ASSIGN_OR_RETURN(const SetMembers first,
                            inputs == 6
                                ? SparseMembers(context, 0, check_order_)
                                : DenseMembers(context, context.input(0)));
    TROUPE_ASSIGN_OR_RETURN(
        const SetMembers second,
        inputs > 2 ? SparseMembers(context, inputs - 3, check_order_)
                   : DenseMembers(context, context.input(1)));
    if (first.shape != second.shape) {
      return InvalidArgument("the operands have ", first.shape, " and ",
                             second.shape, " sets");
    }
    SetMembers all = {.shape = first.shape};
    TROUPE_ASSIGN_OR_RETURN(all.values,
                            JoinRows(context, {first.values, second.values}));
    TROUPE_ASSIGN_OR_RETURN(all.set_of,
                            JoinRows(context, {first.set_of, second.set_of}));
    TROUPE_ASSIGN_OR_RETURN(EntryGroups groups, DistinctMembers(context, all));
    int64_t count = 0;
    int64_t* kept = groups.firsts.data<int64_t>();
    for (int64_t group = 0; group < groups.size(); ++group) {
      const IndexSpan entries = groups.entries(group);
      if (entries.back() < first.values.size()    ? keeps_first_
          : entries.front() < first.values.size() ? keeps_shared_
                                                  : keeps_second_)
        kept[count++] = entries.front();
    }
    return SetResult(context, all, IndexSpan(kept, count));
  }

 private:
  static absl::Status SetResult(KernelContext& context, const SetMembers& all,
                                IndexSpan kept) {
    SparseTensor result = {.shape = all.shape};
    result.shape.push_back(0);
    const int last = result.rank() - 1;
    TROUPE_ASSIGN_OR_RETURN(result.values, PickRows(context, all.values, kept));
    TROUPE_ASSIGN_OR_RETURN(
        result.indices,
        context.Allocate(DType::kInt64, {result.size(), result.rank()}));
    const int64_t* set_of = all.set_of.data<int64_t>();
    for (int64_t i = 0, place = 0; i < result.size(); ++i) {
      int64_t set = set_of[kept[i]];
      if (i > 0 && set != set_of[kept[i - 1]]) place = 0;
      int64_t* index = result.indices.data<int64_t>() + i * result.rank();
      for (int axis = last; axis-- > 0; set /= all.shape[axis])
        index[axis] = set % all.shape[axis];
      index[last] = place++;
      result.shape[last] = std::max(result.shape[last], place);
    }
    return result.SetOutputs(context);
  }

  const bool check_order_;
  // Whether the result has what is only in the first set, only in the second,
  // and in both.
  bool keeps_first_;
  bool keeps_second_;
  bool keeps_shared_;
};

class SetSizeKernel final : public Kernel {
 public:
  explicit SetSizeKernel(KernelSetup& setup)
      : check_order_(setup.attrs.Bool("validate_indices")) {
    RequireMembers(setup);
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const SetMembers members,
                            SparseMembers(context, 0, check_order_));
    TROUPE_ASSIGN_OR_RETURN(const EntryGroups groups,
                            DistinctMembers(context, members));
    TROUPE_ASSIGN_OR_RETURN(Tensor * sizes,
                            context.AllocateOutput(0, members.shape));
    SetZero(*sizes);
    for (int64_t entry : groups.firsts.flat<int64_t>())
      ++sizes->data<int32_t>()[members.set_of.data<int64_t>()[entry]];
    return absl::OkStatus();
  }

 private:
  const bool check_order_;
};

}  // namespace

void AddSetKernels(KernelRegistry& kernels) {
  for (const char* op :
       {"DenseToDenseSetOperation", "DenseToSparseSetOperation",
        "SparseToSparseSetOperation"})
    kernels.Add(op, KernelOf<SetOperationKernel>());
  kernels.Add("SetSize", KernelOf<SetSizeKernel>());
}

}  // namespace troupe
