// One kernel serves every optimiser: dense or sparse, on reference or resource
// variables. An optimiser supplies only its arithmetic, as a rule.
#ifndef TROUPE_RUNTIME_KERNELS_STATE_OPTIMIZER_H_
#define TROUPE_RUNTIME_KERNELS_STATE_OPTIMIZER_H_

#include <array>
#include <complex>
#include <cstdint>

#include "runtime/device/kernel_registry.h"

namespace troupe {

inline constexpr int kMaxOptimizerVariables = 4;
inline constexpr int kMaxOptimizerScalars = 6;

// A run of elements for a rule to update.
template <typename T>
struct Update {
  std::array<T*, kMaxOptimizerVariables> variables;  // In the inputs' order.
  std::array<T, kMaxOptimizerScalars> scalars;       // Likewise.
  const T* gradient;
  int64_t count;
  bool option;  // The attribute that Optimizer::option names.
};

struct Optimizer {
  // A letter for each input of the dense op: `v` a variable, `g` the gradient,
  // `s` any scalar, `p` a positive one, `n` one that is not negative, `m` one
  // that is not positive, `i` an int64 scalar. The sparse op has its indices
  // after the gradient.
  const char* inputs;
  const char* option;  // A bool attribute, or "".
  void (*float_rule)(const Update<float>&);
  void (*double_rule)(const Update<double>&);
  void (*complex_rule)(const Update<std::complex<double>>&) = nullptr;
};

KernelFactory OptimizerKernel(const Optimizer& optimizer);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_STATE_OPTIMIZER_H_
