// Reading and writing parts of a variable.
#include "runtime/kernels/array/gather.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/array/strided_slice.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/state/state_kernels.h"
#include "runtime/kernels/state/variable.h"

namespace troupe {
namespace {

class GatherVariable final : public Kernel {
 public:
  explicit GatherVariable(KernelSetup& setup)
      : batch_dims_(setup.attrs.Int("batch_dims")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(Variable * variable,
                            Follow<Variable>(context.input(0)));
    const Tensor& indices = context.input(1);
    const int64_t axis =
        batch_dims_ < 0 ? batch_dims_ + indices.rank() : batch_dims_;
    return variable->Inspect(context.output_type(0), [&](const Tensor& value) {
      return Gather(context, value, indices, axis, batch_dims_);
    });
  }

 private:
  const int64_t batch_dims_;
};

absl::Status GatherNdVariable(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Variable * variable,
                          Follow<Variable>(context.input(0)));
  return variable->Inspect(context.output_type(0), [&](const Tensor& value) {
    return GatherNd(context, value, context.input(1));
  });
}

// Input `index`, copied if it may be the very buffer that is being updated.
absl::StatusOr<Tensor> Unaliased(KernelContext& context, int index) {
  const Tensor& input = context.input(index);
  return input.IsAliased() ? context.device().allocator().Copy(input) : input;
}

// The updates are one row for each index, or one scalar for all elements.
class ScatterVariable final : public Kernel {
 public:
  ScatterVariable(KernelSetup& /*setup*/, ScatterMode mode) : mode_(mode) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Tensor indices,
                            AsIndices(context, context.input(1)));
    TROUPE_ASSIGN_OR_RETURN(Tensor updates, Unaliased(context, 2));
    return UpdateVariable(context, updates.dtype(), [&](Tensor& value) {
      TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(value, 1, "the variable"));
      Shape shape = indices.shape();
      AppendDims(value.shape(), 1, value.rank(), shape);
      if (updates.rank() == 0) {
        TROUPE_ASSIGN_OR_RETURN(updates, Repeated(context, updates, shape));
      }
      TROUPE_RETURN_IF_ERROR(ExpectShape(updates, shape, "updates"));
      TROUPE_RETURN_IF_ERROR(
          CheckIndices(indices.flat<int64_t>(), value.dim(0), "indices"));
      return ScatterRows(context, mode_, updates, indices.flat<int64_t>(),
                         value);
    });
  }

 private:
  const ScatterMode mode_;
};

class ScatterNdVariable final : public Kernel {
 public:
  ScatterNdVariable(KernelSetup& setup, ScatterMode mode)
      : mode_(mode), bad_indices_(ReadBadIndicesPolicy(setup)) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Tensor updates, Unaliased(context, 2));
    return UpdateVariable(context, updates.dtype(), [&](Tensor& value) {
      return ScatterNd(context, mode_, context.input(1), updates, value,
                       bad_indices_);
    });
  }

 private:
  const ScatterMode mode_;
  const BadIndices bad_indices_;
};

class AssignSlice final : public Kernel {
 public:
  explicit AssignSlice(KernelSetup& setup) : masks_(setup.attrs) {}

  absl::Status Compute(KernelContext& context) override {
    return UpdateVariable(context, context.input(4).dtype(),
                          [&](Tensor& value) {
                            return AssignStridedSlice(context, masks_, value);
                          });
  }

 private:
  const SliceMasks masks_;
};

}  // namespace

void AddSparseVariableKernels(KernelRegistry& kernels) {
  const auto add_forms = [&](const std::string& op,
                             const KernelFactory& factory) {
    kernels.Add(op, Storing(factory));
    kernels.Add("Resource" + op, Storing(factory));
  };
  kernels.Add("ResourceGather", KernelOf<GatherVariable>());
  kernels.Add("ResourceGatherNd", GatherNdVariable);
  add_forms("StridedSliceAssign", KernelOf<AssignSlice>());
  add_forms("ScatterDiv", KernelOf<ScatterVariable>(ScatterMode::kDiv));
  add_forms("ScatterMul", KernelOf<ScatterVariable>(ScatterMode::kMul));
  for (const auto& [name, mode] : {std::pair{"Add", ScatterMode::kAdd},
                                   {"Max", ScatterMode::kMax},
                                   {"Min", ScatterMode::kMin},
                                   {"Sub", ScatterMode::kSub},
                                   {"Update", ScatterMode::kUpdate}}) {
    add_forms(absl::StrCat("Scatter", name), KernelOf<ScatterVariable>(mode));
    add_forms(absl::StrCat("ScatterNd", name),
              KernelOf<ScatterNdVariable>(mode));
  }
}

}  // namespace troupe
