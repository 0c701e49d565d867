#ifndef TROUPE_RUNTIME_DATA_SOURCE_IMAGE_FOLDER_H_
#define TROUPE_RUNTIME_DATA_SOURCE_IMAGE_FOLDER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/device/file_access.h"

namespace troupe {

// What a folder of pictures holds. Paths are relative to it.
struct ImageListing {
  std::vector<std::string> classes;  // Its subfolders, sorted.
  // Those at any depth in the classes' folders, in the order that Keras's
  // image_dataset_from_directory gives them.
  std::vector<std::string> pictures;
  std::vector<std::string> loose_pictures;  // Beside those folders.
  std::vector<std::string> unreadable;      // In formats such as HEIC.
};

// Passes over hidden files and folders, those that systems leave behind, and
// files whose names are not a picture's. Fails if `files` does not allow the
// folder, or a link in it that is followed.
absl::StatusOr<ImageListing> ListImages(const std::string& folder,
                                        const FileAccess& files);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_SOURCE_IMAGE_FOLDER_H_
