// Gradient descent whose gradient is a matrix product that is never stored.
#include <algorithm>
#include <mutex>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/nn/matrix_product.h"
#include "runtime/kernels/state/variable.h"
#include "runtime/kernels/training/training_kernels.h"

namespace troupe {
namespace {

// variable -= rate * (a x b)
class ApplyProduct final : public Kernel {
 public:
  explicit ApplyProduct(KernelSetup& setup)
      : transpose_a_(setup.attrs.Bool("transpose_a")),
        transpose_b_(setup.attrs.Bool("transpose_b")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& a = context.input(2);
    const Tensor& b = context.input(3);
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "the rate"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(a, 2, "the gradient's left factor"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(b, 2, "the gradient's right factor"));
    const bool scales_a = a.size() < b.size();
    const Tensor& smaller = scales_a ? a : b;
    TROUPE_ASSIGN_OR_RETURN(Tensor scaled,
                            context.Allocate(DType::kFloat, smaller.shape()));
    std::ranges::transform(smaller.flat<float>(), scaled.data<float>(),
                           [factor = -context.input(1).scalar<float>()](
                               float value) { return factor * value; });
    const MatrixStacks factors = {scales_a ? scaled : a, scales_a ? b : scaled,
                                  transpose_a_, transpose_b_};
    TROUPE_ASSIGN_OR_RETURN(const Shape shape, factors.ProductShape());
    return UpdateVariable(context, DType::kFloat, [&](Tensor& value) {
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(value, shape, "the gradient's variable"));
      return factors.MultiplyInto(context, value, {value.data<float>()});
    });
  }

 private:
  const bool transpose_a_;
  const bool transpose_b_;
};

}  // namespace

void AddDescentKernel(KernelRegistry& kernels) {
  kernels.Add("_ApplyProduct", KernelOf<ApplyProduct>());
}

}  // namespace troupe
