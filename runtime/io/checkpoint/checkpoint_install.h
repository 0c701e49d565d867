// Giving a checkpoint's files their names, so that its prefix holds a whole
// checkpoint at every moment.
#ifndef TROUPE_RUNTIME_IO_CHECKPOINT_CHECKPOINT_INSTALL_H_
#define TROUPE_RUNTIME_IO_CHECKPOINT_CHECKPOINT_INSTALL_H_

#include <string>
#include <vector>

#include "runtime/device/file_access.h"
#include "runtime/io/checkpoint/checkpoint_index.h"
#include "runtime/io/file_system.h"

namespace troupe {

struct CheckpointDraft {
  CheckpointIndex index;
  // For each shard, the resolved path of a file that is complete and on disk.
  std::vector<std::string> data_files;
  // Whether those belong to other checkpoints, which then stay whole for as
  // long as this one is not.
  bool borrows_files = false;
};

// Moves the draft's data files to `prefix`, writes its index, and removes the
// data of the checkpoint that was there. After a kill or an error, Troupe and
// TensorFlow read at `prefix` either what was there or the draft. Calls for one
// prefix take turns, also between processes, if the file system has locks.
absl::Status InstallCheckpoint(CheckpointDraft draft, const std::string& prefix,
                               const FileAccess& files, const FileSystem& disk);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_CHECKPOINT_CHECKPOINT_INSTALL_H_
