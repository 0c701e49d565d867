#ifndef TROUPE_TESTS_FUZZ_TARGET_SUPPORT_H_
#define TROUPE_TESTS_FUZZ_TARGET_SUPPORT_H_

#include <filesystem>
#include <fstream>
#include <string>

#include "runtime/core/status.h"
#include "runtime/device/files/file_range.h"
#include "runtime/io/crc32c.h"
#include "tests/fuzz/choices.h"

namespace troupe {

inline std::string FileBytes(const std::string& path) {
  const Tensor file = ReadWholeFile(path).value();
  return {file.raw(), file.bytes()};
}

// Without WriteFile's wait for the disk, which truncating a file also causes.
inline void PutFile(const std::string& path, const std::string& bytes) {
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

inline int ChooseChangeCount(Choices& choices) {
  return choices.Among({1, 1, 1, 2, 2, 3, 4, 6});
}

// Keeps the first error, unless a later one is a finding.
inline void Merge(absl::Status& verdict, const absl::Status& status) {
  if (verdict.ok() || absl::IsInternal(status)) verdict = status;
}

// Reads every element, which AddressSanitizer checks.
inline absl::Status CheckTensor(const Tensor& tensor) {
  if (!tensor.has_value() || tensor.size() != NumElements(tensor.shape()))
    return Internal("a tensor's size is not that of its shape");
  if (tensor.dtype() == DType::kBool) {
    for (const uint8_t byte : tensor.flat<uint8_t>()) {
      if (byte > 1) return Internal("a bool is neither true nor false");
    }
  }
  const std::string elements(tensor.raw(), tensor.bytes());
  return absl::OkStatus();
}

}  // namespace troupe

#endif  // TROUPE_TESTS_FUZZ_TARGET_SUPPORT_H_
