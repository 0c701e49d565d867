#include "runtime/io/model/model_folder.h"

#include <filesystem>

#include "absl/strings/numbers.h"
#include "runtime/core/status.h"
#include "runtime/device/files/file_range.h"
#include "runtime/io/output_file.h"

namespace troupe {

namespace fs = std::filesystem;

bool IsNamedAsSavedModel(const std::string& path) {
  const fs::path name = fs::path(path).filename();
  return name == kBinaryGraph || name == kTextGraph;
}

absl::StatusOr<std::string> GraphFileIn(const std::string& folder,
                                        const FileSystem& disk) {
  for (const fs::path& place :
       {fs::path(folder), fs::path(folder) / kSwappedModel}) {
    for (const char* name : {kBinaryGraph, kTextGraph}) {
      TROUPE_ASSIGN_OR_RETURN(const bool exists, disk.Exists(place / name));
      if (exists) return (place / name).string();
    }
  }
  return "";
}

std::string VariablesPrefixIn(const std::string& folder) {
  return fs::path(folder) / "variables/variables";
}

absl::StatusOr<std::vector<std::string>> FilesOfSavedModel(
    const std::string& folder, const FileSystem& disk) {
  std::vector<std::string> files;
  for (const char* name : {"variables", "assets", "assets.extra",
                           kKerasMetadata, kTextGraph, kBinaryGraph}) {
    const fs::path path = fs::path(folder) / name;
    TROUPE_ASSIGN_OR_RETURN(FileKind kind, disk.KindOf(path));
    if (kind == FileKind::kFile) files.emplace_back(name);
    if (kind != FileKind::kFolder) continue;
    TROUPE_ASSIGN_OR_RETURN(const auto entries, disk.ListTree(path));
    for (const std::string& entry : entries) {
      TROUPE_ASSIGN_OR_RETURN(kind, disk.KindOf(path / entry));
      if (kind == FileKind::kFile) files.push_back(fs::path(name) / entry);
      if (kind == FileKind::kFolder)
        return Unimplemented(
            (path / entry).string(),
            " is a link to a folder; copy the model with 'cp -rL'");
    }
  }
  return files;
}

absl::StatusOr<std::map<int64_t, std::string>> VersionsIn(
    const std::string& folder, const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const auto names, disk.List(folder));
  std::map<int64_t, std::string> versions;
  for (const std::string& name : names) {
    int64_t number = 0;
    if (name.find_first_not_of("0123456789") != std::string::npos ||
        !absl::SimpleAtoi(name, &number))
      continue;
    const std::string path = fs::path(folder) / name;
    TROUPE_ASSIGN_OR_RETURN(const FileKind kind, disk.KindOf(path));
    if (kind != FileKind::kFolder) continue;
    std::string& chosen = versions[number];
    if (chosen.empty() || path.size() < chosen.size()) chosen = path;
  }
  return versions;
}

absl::Status CompleteSavedModel(const std::string& to, const std::string& from,
                                const MessagePieces& graph,
                                const FileSystem& disk) {
  std::vector<std::string> files;
  if (!from.empty()) {
    TROUPE_ASSIGN_OR_RETURN(files, FilesOfSavedModel(from, disk));
    if (files.empty() || !IsNamedAsSavedModel(files.back()))
      return NotFound("the model ", from,
                      " has gone since it was loaded; put it back");
  }
  std::erase_if(files, [&](const std::string& file) {
    return file.starts_with("variables/") ||
           (graph.size() > 0 && !file.starts_with("assets"));
  });
  for (const std::string& file : files) {
    TROUPE_ASSIGN_OR_RETURN(const FileRange bytes,
                            FileRange::Open(fs::path(from) / file));
    TROUPE_RETURN_IF_ERROR(WriteCopy(fs::path(to) / file, bytes, disk));
  }
  if (graph.size() == 0) return absl::OkStatus();
  OutputFile file(fs::path(to) / kBinaryGraph, disk);
  TROUPE_RETURN_IF_ERROR(graph.ForEachPiece([&](absl::string_view piece) {
    file.Append(piece);
    return file.status();
  }));
  return file.Commit();
}

}  // namespace troupe
