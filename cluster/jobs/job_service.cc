#include "cluster/jobs/job_service.h"

#include <filesystem>

#include "runtime/core/status.h"
#include "runtime/io/model/model_folder.h"

namespace troupe {

namespace fs = std::filesystem;

absl::StatusOr<pb::Job> CopyModel(
    pb::Job job,
    const std::function<absl::Status(const std::string& path,
                                     const FileRange& contents)>& copy) {
  const fs::path model = job.model();
  TROUPE_ASSIGN_OR_RETURN(const FileKind kind,
                          FileSystem::Local().KindOf(model));
  const bool is_folder = kind == FileKind::kFolder;
  fs::path graph = model;
  if (is_folder) {
    TROUPE_ASSIGN_OR_RETURN(graph, GraphFileIn(model));
  }
  const fs::path folder = graph.empty() ? model : graph.parent_path();
  job.set_model(is_folder ? "." : model.filename().string());
  std::vector<std::string> files = {job.model()};
  if (is_folder || IsNamedAsSavedModel(model)) {
    TROUPE_ASSIGN_OR_RETURN(files, FilesOfSavedModel(folder));
  }
  for (const std::string& file : files) {
    TROUPE_ASSIGN_OR_RETURN(const FileRange contents,
                            FileRange::Open(folder / file));
    TROUPE_RETURN_IF_ERROR(copy(file, contents));
  }
  return job;
}

}  // namespace troupe
