// The .npy format, apart from any file.
#ifndef TROUPE_RUNTIME_DATA_NPY_H_
#define TROUPE_RUNTIME_DATA_NPY_H_

#include <string>

#include "runtime/data/array_layout.h"

namespace troupe {

inline constexpr absl::string_view kNpyMagic = "\x93NUMPY";

absl::StatusOr<ArrayLayout> ParseNpyHeader(absl::string_view file);

// A .npy file is `header` and then the bytes of `body`.
struct EncodedNpy {
  std::string header;
  Tensor body;
};
absl::StatusOr<EncodedNpy> EncodeNpy(const Tensor& array);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_NPY_H_
