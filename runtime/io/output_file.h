// Replacing a file so that a kill or an error leaves the old or the new, whole.
#ifndef TROUPE_RUNTIME_IO_OUTPUT_FILE_H_
#define TROUPE_RUNTIME_IO_OUTPUT_FILE_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "runtime/device/files/file_range.h"
#include "runtime/io/file_system.h"

namespace troupe {

// A file that is written under a temporary name and takes its own only when it
// is complete and on disk. Missing folders are made. The first error, which
// names the file, is kept, and later calls do nothing; a full disk is
// RESOURCE_EXHAUSTED. One thread at a time may use it.
class OutputFile {
 public:
  // In a temporary name, this follows the file's own.
  static constexpr char kTemporaryMark[] = ".partial-";

  // `mode` is that of open.
  explicit OutputFile(std::string path,
                      const FileSystem& disk = FileSystem::Local(),
                      mode_t mode = 0666);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();  // Removes whatever still has the temporary name.

  // Writes at position(), which is the end unless Seek has moved it.
  void Append(absl::string_view bytes);
  void Seek(int64_t position);

  // Ends the writing and puts the file on disk under its temporary name, so
  // that Commit needs no more space.
  absl::Status Finish();

  // Finishes, and replaces whatever had the name.
  absl::Status Commit();

  int64_t position() const { return position_; }
  const std::string& temporary_path() const { return temporary_path_; }
  const absl::Status& status() const { return status_; }

 private:
  absl::Status Open(mode_t mode);
  void Write(absl::string_view bytes);
  void Flush();

  const FileSystem& disk_;
  const std::string path_;
  std::string temporary_path_;      // Empty once there is nothing to remove.
  std::unique_ptr<OpenFile> file_;  // Null unless it is being written.
  int64_t position_ = 0;
  std::string buffer_;
  absl::Status status_;
};

// An OutputFile of the pieces, one after another.
absl::Status WriteFile(const std::string& path,
                       std::initializer_list<absl::string_view> pieces,
                       const FileSystem& disk = FileSystem::Local());

// An OutputFile of `contents`, of which it holds only a piece at a time.
absl::Status WriteCopy(const std::string& path, const FileRange& contents,
                       const FileSystem& disk = FileSystem::Local());

// Makes `path` a file with the contents of `from`, which must be on disk and
// never change. It is a hard link where one can be made, and else a copy.
absl::Status ReplaceWithCopy(const std::string& path, const std::string& from,
                             const FileSystem& disk);

// Makes `path` a symbolic link that holds `target`. UNIMPLEMENTED if the file
// system has none.
absl::Status ReplaceWithLink(const std::string& path, const std::string& target,
                             const FileSystem& disk);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_OUTPUT_FILE_H_
