#include "cluster/jobs/job_service.h"

#include <filesystem>

#include "runtime/core/file_access.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// Data and checkpoints may lie in the same folder, and are not part of it.
absl::StatusOr<std::vector<fs::path>> FilesOfSavedModel(
    const fs::path& folder) {
  std::vector<fs::path> files;
  for (const char* name :
       {"saved_model.pb", "saved_model.pbtxt", "keras_metadata.pb", "variables",
        "assets", "assets.extra"}) {
    std::error_code error;
    if (fs::is_regular_file(folder / name, error)) files.emplace_back(name);
    if (!fs::is_directory(folder / name, error)) continue;
    for (fs::recursive_directory_iterator entry(folder / name, error), end;
         !error && entry != end; entry.increment(error)) {
      if (std::error_code unused; entry->is_regular_file(unused))
        files.push_back(entry->path().lexically_relative(folder));
    }
    TROUPE_RETURN_IF_ERROR(absl::ErrnoToStatus(
        error.value(), "cannot read " + (folder / name).string()));
  }
  return files;
}

}  // namespace

absl::StatusOr<pb::Job> CopyModel(
    pb::Job job,
    const std::function<absl::Status(const std::string& path,
                                     absl::string_view contents)>& copy) {
  const fs::path model = job.model();
  std::error_code unused;
  const bool is_folder = fs::is_directory(model, unused);
  const fs::path folder = is_folder ? model : model.parent_path();
  job.set_model(is_folder ? "." : model.filename().string());
  std::vector<fs::path> files = {job.model()};
  if (is_folder || job.model() == "saved_model.pb" ||
      job.model() == "saved_model.pbtxt") {
    TROUPE_ASSIGN_OR_RETURN(files, FilesOfSavedModel(folder));
  }
  for (const fs::path& file : files) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor contents, MapFile(folder / file));
    TROUPE_RETURN_IF_ERROR(copy(file, {contents.raw(), contents.bytes()}));
  }
  return job;
}

}  // namespace troupe
