// TensorFlow's checkpoints, or tensor bundles; docs/formats.md has the layout.
// A checkpoint is named by the prefix that its files share. Damage of any kind
// is DATA_LOSS, which names the file.
#ifndef TROUPE_RUNTIME_IO_CHECKPOINT_CHECKPOINT_H_
#define TROUPE_RUNTIME_IO_CHECKPOINT_CHECKPOINT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/device/allocator.h"
#include "runtime/device/file_access.h"
#include "runtime/io/checkpoint/tensor_slice.h"
#include "runtime/io/file_system.h"
#include "runtime/io/tensor_source.h"

namespace troupe {

struct CheckpointIndex;
class OutputFile;

// A partitioned variable is one tensor, of its full shape.
struct CheckpointTensor {
  std::string name;
  DType dtype;
  Shape shape;
};

// Keeps the files open, so that it is unharmed if they are replaced or removed.
// Past the first 64 of them, that is an error. Thread-safe.
class CheckpointReader {
 public:
  // NOT_FOUND if there is no index. Only the index is checked here.
  static absl::StatusOr<CheckpointReader> Open(
      const std::string& prefix, const FileAccess& files = FileAccess());

  std::vector<CheckpointTensor> List() const;  // Sorted by name.
  absl::StatusOr<CheckpointTensor> Find(const std::string& name) const;

  // The index, and then those of its data files that exist.
  std::vector<std::string> Files() const;

  // Checks that every tensor's bytes are there, and compares the checksums of
  // all but variants, which cannot be read.
  absl::Status Verify() const;

  // A tensor, to be read in pieces; the source may outlive this. Its bytes are
  // checked here, so reading them fails only if the file has changed since. A
  // slice need not be one that was saved, so long as those cover it.
  absl::StatusOr<TensorSource> Source(const std::string& name) const;
  absl::StatusOr<TensorSource> Source(const std::string& name,
                                      const TensorSlice& slice) const;
  // As RestoreV2 asks for one: `slice` is in its notation, and a type other
  // than `dtype` is INVALID_ARGUMENT.
  absl::StatusOr<TensorSource> SourceToRestore(const std::string& name,
                                               absl::string_view slice,
                                               DType dtype) const;

  // The same as a copy, from `allocator` or else the heap.
  absl::StatusOr<Tensor> Read(const std::string& name,
                              Allocator* allocator = nullptr) const;
  absl::StatusOr<Tensor> ReadSlice(const std::string& name,
                                   const TensorSlice& slice,
                                   Allocator* allocator = nullptr) const;

 private:
  struct IntactKeys;

  CheckpointReader() = default;

  absl::Status Damage(const std::string& key, const char* problem) const;
  // An entry's bytes, which are checked the first time.
  absl::StatusOr<FileRange> IntactBytes(const std::string& key) const;

  std::string prefix_;
  std::shared_ptr<const CheckpointIndex> index_;
  std::vector<absl::StatusOr<FileRange>> shards_;
  std::shared_ptr<IntactKeys> intact_;
};

// Writes a checkpoint of one shard, making missing folders. After a kill or an
// error at any moment, the prefix holds what it held before or the new
// checkpoint, whole.
class CheckpointWriter {
 public:
  explicit CheckpointWriter(const std::string& prefix,
                            const FileSystem& disk = FileSystem::Local());
  // `files` must outlive this.
  CheckpointWriter(std::string prefix, const FileAccess& files,
                   const FileSystem& disk = FileSystem::Local());
  ~CheckpointWriter();

  // After one error, every call returns it. Resources and variants are
  // UNIMPLEMENTED.
  absl::Status Add(const std::string& name, const Tensor& tensor);
  absl::Status AddSlice(const std::string& name, const TensorSlice& slice,
                        const Tensor& tensor);
  // Holds only a piece of `source` at a time.
  absl::Status AddSlice(const std::string& name, const TensorSlice& slice,
                        const TensorSource& source);
  absl::Status Add(const std::string& name, const TensorSource& source);
  absl::Status Finish();

 private:
  absl::Status Open();
  absl::Status Write(const std::string& name, const TensorSlice& slice,
                     const TensorSource& source);

  const std::string prefix_;
  const FileAccess& files_;
  const FileSystem& disk_;
  std::unique_ptr<CheckpointIndex> index_;
  std::unique_ptr<OutputFile> data_file_;
  absl::Status status_;
};

struct MergeOptions {
  bool skip_missing = false;  // So long as one source exists.
  bool remove_empty_folders = false;
};

// Makes one checkpoint of several by moving their data files, so all must be on
// one file system. The sources are gone afterwards, but stay whole until the
// destination is. That is replaced as CheckpointWriter replaces one.
absl::Status MergeCheckpoints(const std::vector<std::string>& sources,
                              const std::string& destination,
                              const MergeOptions& options = {},
                              const FileAccess& files = FileAccess(),
                              const FileSystem& disk = FileSystem::Local());

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_CHECKPOINT_CHECKPOINT_H_
