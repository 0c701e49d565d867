// Replacing the SavedModel in a folder that may hold other things too.
// docs/formats.md says what a reader finds after a kill.
#ifndef TROUPE_RUNTIME_IO_MODEL_MODEL_SWAP_H_
#define TROUPE_RUNTIME_IO_MODEL_MODEL_SWAP_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/io/file_system.h"

namespace troupe {

// Has `write` make a SavedModel in an empty folder, and puts that in the place
// of the one in `folder`, if there is any. After a kill or an error, ReadModel
// finds there either what it would have found before or the new model, whole.
// Files that are no part of either model are left alone. Callers take turns,
// also across processes.
absl::Status ReplaceSavedModel(
    const std::string& folder,
    absl::FunctionRef<absl::Status(const std::string& draft)> write,
    const FileSystem& disk = FileSystem::Local());

// Makes `folder`, checks that it can be locked and written, and tidies up after
// a ReplaceSavedModel that was cut short.
absl::Status PrepareForSavedModel(const std::string& folder,
                                  const FileSystem& disk = FileSystem::Local());

// Whether a symbolic link that holds `target` is one of those that
// ReplaceSavedModel makes for a moment. Such a link may lead nowhere.
bool IsSwapLink(const std::string& target);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_MODEL_MODEL_SWAP_H_
