#include "runtime/io/model_folder.h"

#include <algorithm>
#include <filesystem>

#include "runtime/core/file_access.h"
#include "runtime/core/status.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr char kBinaryGraph[] = "saved_model.pb";
constexpr char kTextGraph[] = "saved_model.pbtxt";
constexpr char kKerasMetadata[] = "keras_metadata.pb";

}  // namespace

bool IsNamedAsSavedModel(const std::string& path) {
  const fs::path name = fs::path(path).filename();
  return name == kBinaryGraph || name == kTextGraph;
}

std::string GraphFileIn(const std::string& folder) {
  for (const char* name : {kBinaryGraph, kTextGraph}) {
    if (std::error_code unused; fs::exists(fs::path(folder) / name, unused))
      return fs::path(folder) / name;
  }
  return "";
}

std::string VariablesPrefixIn(const std::string& folder) {
  return fs::path(folder) / "variables/variables";
}

absl::StatusOr<std::vector<std::string>> FilesOfSavedModel(
    const std::string& folder) {
  std::vector<std::string> files;
  for (const char* name : {"variables", "assets", "assets.extra",
                           kKerasMetadata, kTextGraph, kBinaryGraph}) {
    const fs::path path = fs::path(folder) / name;
    std::error_code error;
    if (fs::is_regular_file(path, error)) files.emplace_back(name);
    if (!fs::is_directory(path, error)) continue;
    for (fs::recursive_directory_iterator entry(path, error), end;
         !error && entry != end; entry.increment(error)) {
      if (std::error_code unused; entry->is_regular_file(unused)) {
        files.push_back(name / entry->path().lexically_relative(path));
      } else if (entry->is_symlink(unused) && entry->is_directory(unused)) {
        return Unimplemented(
            entry->path().string(),
            " is a link to a folder; copy the model with 'cp -rL'");
      }
    }
    TROUPE_RETURN_IF_ERROR(
        absl::ErrnoToStatus(error.value(), "cannot read " + path.string()));
  }
  return files;
}

absl::Status CompleteSavedModel(const std::string& to, const std::string& from,
                                const std::string& graph) {
  std::vector<std::string> files;
  if (!from.empty()) {
    TROUPE_ASSIGN_OR_RETURN(files, FilesOfSavedModel(from));
  }
  std::erase_if(files, [&](const std::string& file) {
    return file.starts_with("variables/") ||
           (!graph.empty() && !file.starts_with("assets"));
  });
  for (const std::string& file : files) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor bytes, MapFile(fs::path(from) / file));
    TROUPE_RETURN_IF_ERROR(
        WriteFile(fs::path(to) / file, {{bytes.raw(), bytes.bytes()}}));
  }
  if (!graph.empty()) {
    TROUPE_RETURN_IF_ERROR(WriteFile(fs::path(to) / kBinaryGraph, {graph}));
    files.emplace_back(kBinaryGraph);
  }
  // These are of a model that was here before. The fingerprint hashes its
  // variables, and TensorFlow loads a model without one.
  for (const char* name :
       {kBinaryGraph, kTextGraph, kKerasMetadata, "fingerprint.pb"}) {
    if (std::error_code unused; std::ranges::count(files, name) == 0)
      fs::remove(fs::path(to) / name, unused);
  }
  return absl::OkStatus();
}

}  // namespace troupe
