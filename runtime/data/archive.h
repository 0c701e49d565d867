// Gzip and zip. Results are uint8 vectors, and the caller names files in
// errors.
#ifndef TROUPE_RUNTIME_DATA_ARCHIVE_H_
#define TROUPE_RUNTIME_DATA_ARCHIVE_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"
#include "runtime/device/files/file_range.h"
#include "runtime/io/file_system.h"

namespace troupe {

bool IsGzip(absl::string_view file);
bool IsZip(absl::string_view file);

// Whatever would unpack to more than the process may use of memory is
// RESOURCE_EXHAUSTED.
absl::StatusOr<Tensor> Gunzip(const FileRange& file);
absl::StatusOr<std::vector<std::string>> ListZip(const FileRange& file);
absl::StatusOr<Tensor> Unzip(const FileRange& file, const std::string& member);

// At most the first `bytes` of what Gunzip and Unzip give. GunzipStart checks
// them if that is all there is; UnzipStart never does.
absl::StatusOr<Tensor> GunzipStart(const FileRange& file, int64_t bytes);
absl::StatusOr<Tensor> UnzipStart(const FileRange& file,
                                  const std::string& member, int64_t bytes);

// A member's name, and its bytes in pieces.
using ZipMember = std::pair<std::string, std::vector<absl::string_view>>;

// Stores the members without compression, in an OutputFile.
absl::Status WriteZip(const std::string& path,
                      const std::vector<ZipMember>& members,
                      const FileSystem& disk = FileSystem::Local());

// A member that need not fit in memory.
struct StreamedZipMember {
  std::string name;
  int64_t size = 0;
  // Is called for one piece after another, until they come to that size.
  std::function<absl::StatusOr<std::string>()> next;
};

// The same. Both give the same bytes whenever they are called.
absl::Status WriteStreamedZip(const std::string& path,
                              const std::vector<StreamedZipMember>& members,
                              const FileSystem& disk = FileSystem::Local());

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_ARCHIVE_H_
