#ifndef TROUPE_RUNTIME_KERNELS_XLA_SCALAR_FUNCTION_H_
#define TROUPE_RUNTIME_KERNELS_XLA_SCALAR_FUNCTION_H_

#include <string>
#include <vector>

#include "runtime/kernels/common/inner_kernel.h"

namespace troupe {
struct Node;
}  // namespace troupe

namespace troupe::xla {

// A function of scalars that a node carries (graph/codec/carried_function.h),
// applied to many sets of arguments at once. If its ops are element-wise, as
// they nearly always are, each of them runs only once for all the sets.
class ScalarFunction {
 public:
  // Fails `setup` unless the function in `attr` has these types and no state.
  ScalarFunction(KernelSetup& setup, const std::string& attr,
                 const std::vector<DType>& argument_types,
                 const std::vector<DType>& result_types);

  // The arguments have one shape, which the results get too.
  absl::StatusOr<std::vector<Tensor>> Apply(
      const KernelContext& context, const std::vector<Tensor>& arguments);
  // For a function of two arguments and one result.
  absl::StatusOr<Tensor> Apply(const KernelContext& context, const Tensor& a,
                               const Tensor& b);

  // Combines element sources[i] of `updates` into element targets[i] of `x`,
  // for each i in order. The places are flat indices in range.
  absl::Status Scatter(const KernelContext& context, const Tensor& updates,
                       absl::Span<const int64_t> sources,
                       absl::Span<const int64_t> targets, Tensor& x);

 private:
  // Values are numbered, and the arguments come first.
  struct Step {
    InnerKernel kernel;
    Shape inputs;
    int64_t first_output;
    bool varies;  // It depends on the arguments.
  };

  absl::Status Read(KernelSetup& setup, const std::string& attr,
                    const std::vector<DType>& argument_types);
  absl::Status AddStep(KernelSetup& setup, const Node& node, Shape inputs);
  absl::StatusOr<std::vector<Tensor>> Evaluate(const KernelContext& context,
                                               std::vector<Tensor> values);

  std::vector<DType> result_types_;
  std::vector<Step> steps_;
  std::vector<bool> varies_;  // For each value.
  Shape results_;
  bool is_elementwise_ = true;
};

}  // namespace troupe::xla

#endif  // TROUPE_RUNTIME_KERNELS_XLA_SCALAR_FUNCTION_H_
