// NumPy's .npy and .npz files, and the IDX files of MNIST and its kin.
#ifndef TROUPE_RUNTIME_DATA_ARRAY_FILE_H_
#define TROUPE_RUNTIME_DATA_ARRAY_FILE_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"
#include "runtime/data/array_layout.h"
#include "runtime/io/file_system.h"

namespace troupe {

// Reads an array, whatever the file's name and whether or not it is gzipped.
// `member` picks from a .npz, and may be empty if that holds one array.
// Unicode strings become UTF-8.
absl::StatusOr<Tensor> ReadArray(const std::string& path,
                                 const std::string& member = "");

// What ReadArray would find, from the header alone.
absl::StatusOr<ArrayLayout> DescribeArray(const std::string& path,
                                          const std::string& member = "");

// The names of the arrays in a .npz; none for a file of another format.
absl::StatusOr<std::vector<std::string>> ListArrays(const std::string& path);

// Both replace the file at once, or else leave it as it was. Strings are stored
// as NumPy's fixed-width bytes, which lose their trailing nulls. Types that
// NumPy lacks are UNIMPLEMENTED, except that bfloat16 is stored as float32.
absl::Status WriteNpy(const std::string& path, const Tensor& array,
                      const FileSystem& disk = FileSystem::Local());
absl::Status WriteNpz(const std::string& path,
                      const std::vector<std::pair<std::string, Tensor>>& arrays,
                      const FileSystem& disk = FileSystem::Local());

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_ARRAY_FILE_H_
