#ifndef TROUPE_RUNTIME_KERNELS_COMMON_PARSE_ELEMENT_H_
#define TROUPE_RUNTIME_KERNELS_COMMON_PARSE_ELEMENT_H_

#include "runtime/core/status.h"
#include "runtime/core/tensor.h"

namespace troupe {

// Sets element `index` of `tensor` to the number or string that `text` spells.
absl::Status ParseElement(absl::string_view text, Tensor& tensor,
                          int64_t index);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMMON_PARSE_ELEMENT_H_
