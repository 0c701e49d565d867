#ifndef TROUPE_TESTS_SUPPORT_COMPARE_TENSORS_H_
#define TROUPE_TESTS_SUPPORT_COMPARE_TENSORS_H_

#include <string>

#include "runtime/core/tensor.h"

namespace troupe {

// Where `got` differs from `want`; empty if nowhere. Floats may differ by
// `tolerance` times the largest finite one, and narrow ones by their rounding.
std::string Difference(const Tensor& got, const Tensor& want, double tolerance);

}  // namespace troupe

#endif  // TROUPE_TESTS_SUPPORT_COMPARE_TENSORS_H_
