// XlaSvd and XlaSelfAdjointEig. They go on until the result is as exact as its
// type, whatever max_iter and epsilon would allow.
#include <utility>

#include "runtime/kernels/array/swap_axes.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/inner_kernel.h"
#include "runtime/kernels/xla/xla_kernels.h"

namespace troupe {
namespace xla {
namespace {

Attributes ForAllVectors(DType dtype) {
  Attributes attrs;
  attrs.Set("T", AttrValue::Type(dtype));
  for (const char* name : {"compute_uv", "compute_v", "full_matrices"})
    attrs.Set(name, AttrValue::Bool(true));
  return attrs;
}

class Decomposition final : public Kernel {
 public:
  Decomposition(KernelSetup& setup, const char* ordinary_op)
      : reads_upper_(setup.attrs.Find("lower") != nullptr &&
                     !setup.attrs.Bool("lower")),
        ordinary_(setup, ordinary_op, ForAllVectors(setup.input_types[0]),
                  setup.input_types, setup.output_types) {
    if (!IsFloating(setup.input_types[0]))
      setup.Fail(UnsupportedType(setup.input_types[0]));
  }

  absl::Status Compute(KernelContext& context) override {
    Tensor a = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(a, 2, "a"));
    if (reads_upper_) {
      TROUPE_ASSIGN_OR_RETURN(
          a, AxesSwapped(context, a, a.rank() - 2, a.rank() - 1));
    }
    TROUPE_ASSIGN_OR_RETURN(std::vector<Tensor> factors,
                            ordinary_.Run(context, {a}));
    for (int i = 0; i < context.num_outputs(); ++i)
      context.SetOutput(i, std::move(factors[i]));
    return absl::OkStatus();
  }

 private:
  const bool reads_upper_;
  InnerKernel ordinary_;
};

}  // namespace
}  // namespace xla

void AddXlaDecompositionKernels(KernelRegistry& kernels) {
  kernels.Add("XlaSelfAdjointEig",
              KernelOf<xla::Decomposition>("SelfAdjointEigV2"));
  kernels.Add("XlaSvd", KernelOf<xla::Decomposition>("Svd"));
}

}  // namespace troupe
