// Writing files so that a crash or a full disk leaves the old ones whole.
#ifndef TROUPE_RUNTIME_IO_OUTPUT_FILE_H_
#define TROUPE_RUNTIME_IO_OUTPUT_FILE_H_

#include <cstdint>
#include <initializer_list>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace troupe {

// A file that is written under a temporary name and takes its own only when it
// is complete and on disk. Missing folders are made. The first error, which
// names the file, is kept, and later calls do nothing; a full disk is
// RESOURCE_EXHAUSTED.
class OutputFile {
 public:
  // In a temporary name, this follows the file's own.
  static constexpr char kTemporaryMark[] = ".partial-";

  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();  // Removes the file unless it was committed.

  void Append(absl::string_view bytes);

  // Puts what was appended on disk, so that Commit needs no more space.
  absl::Status Sync();

  // Syncs, and replaces whatever had the name.
  absl::Status Commit();

  int64_t size() const { return size_; }
  const absl::Status& status() const { return status_; }

 private:
  void Write(absl::string_view bytes);
  void Check(bool succeeded);

  std::string path_;
  std::string temporary_path_;  // Empty once there is nothing to remove.
  int descriptor_ = -1;
  int64_t size_ = 0;
  std::string buffer_;
  absl::Status status_;
};

// An OutputFile of the pieces, one after another.
absl::Status WriteFile(const std::string& path,
                       std::initializer_list<absl::string_view> pieces);

// Makes the folder of `path`, and those above it, if they are missing.
absl::Status MakeFolderFor(const std::string& path);

// Renames a file, and puts the change on disk.
absl::Status RenameFile(const std::string& from, const std::string& to);

// Writes all of `bytes`; false, with errno set, if that fails.
bool WriteFully(int descriptor, absl::string_view bytes);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_OUTPUT_FILE_H_
