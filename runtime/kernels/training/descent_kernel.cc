// Gradient descent whose gradient is a matrix product that need not be stored.
#include <algorithm>
#include <functional>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/product/matrix_product.h"
#include "runtime/kernels/state/variable.h"
#include "runtime/kernels/training/training_kernels.h"

namespace troupe {
namespace {

// A deeper product is added in many parts, which would each be rounded to the
// variable's precision.
constexpr int64_t kMostTermsInPlace = 256;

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
    Tensor step;
    if (a.dim(transpose_a_ ? 0 : 1) > kMostTermsInPlace) {
      TROUPE_ASSIGN_OR_RETURN(step, context.Allocate(DType::kFloat, shape));
      TROUPE_RETURN_IF_ERROR(factors.MultiplyInto(context, step));
    }
    return UpdateVariable(context, DType::kFloat, [&](Tensor& value) {
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(value, shape, "the gradient's variable"));
      float* weights = value.data<float>();
      if (!step.has_value())
        return factors.MultiplyInto(context, value, {weights});
      std::ranges::transform(value.flat<float>(), step.flat<float>(), weights,
                             std::plus());
      return absl::OkStatus();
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
