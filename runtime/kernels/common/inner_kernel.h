#ifndef TROUPE_RUNTIME_KERNELS_COMMON_INNER_KERNEL_H_
#define TROUPE_RUNTIME_KERNELS_COMMON_INNER_KERNEL_H_

#include <memory>
#include <string>
#include <vector>

#include "runtime/device/kernel.h"

namespace troupe {

// Another op's kernel, as one step of a kernel's own work.
class InnerKernel {
 public:
  // Fails `outer` if the op refuses these attributes or types. Attributes that
  // are left out do not get their defaults.
  InnerKernel(KernelSetup& outer, const std::string& op, Attributes attrs,
              std::vector<DType> input_types, std::vector<DType> output_types);

  // The inputs must have the types that the constructor was given.
  absl::StatusOr<std::vector<Tensor>> Run(const KernelContext& outer,
                                          std::vector<Tensor> inputs);

 private:
  std::vector<DType> output_types_;
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMMON_INNER_KERNEL_H_
