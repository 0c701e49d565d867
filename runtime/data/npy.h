// The .npy format, apart from any file.
#ifndef TROUPE_RUNTIME_DATA_NPY_H_
#define TROUPE_RUNTIME_DATA_NPY_H_

#include <optional>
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

// Of an array that is written some rows at a time.
struct NpyWhole {
  int64_t rows = 0;
  int64_t string_bytes = 1;  // Of its longest string, and at least 1.
};

// With `whole`, the header is that array's, and `array` is some of its rows.
absl::StatusOr<EncodedNpy> EncodeNpy(
    const Tensor& array, const std::optional<NpyWhole>& whole = std::nullopt);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_NPY_H_
