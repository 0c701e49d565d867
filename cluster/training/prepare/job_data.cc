#include "cluster/training/prepare/job_data.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/data/parquet/parquet_folder.h"
#include "runtime/executor/control_flow_kernels.h"
#include "runtime/kernels/training/source_tools.h"

namespace troupe {
namespace {

// The paths in `folder` that one part of a pattern names.
absl::Status AddMatches(const std::filesystem::path& folder,
                        const std::string& part, const FileSystem& disk,
                        std::vector<std::string>& paths) {
  if (part.find_first_of("*?[\\") == std::string::npos) {
    TROUPE_ASSIGN_OR_RETURN(const FileKind kind,
                            disk.KindOfEntry(folder / part));
    if (kind != FileKind::kAbsent) paths.push_back(folder / part);
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(const auto names,
                          disk.ListIfPresent(folder.empty() ? "." : folder));
  for (const std::string& name : names) {
    if (fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0)
      paths.push_back(folder / name);
  }
  return absl::OkStatus();
}

// The C library's glob takes a listing that fails for one that has ended.
absl::StatusOr<std::vector<std::string>> PathsMatching(
    const std::string& pattern, const FileSystem& disk) {
  std::vector<std::string> files = {pattern};
  if (pattern.find_first_of("*?[") == std::string::npos) return files;
  // What is there stands for itself, also if it is called "run [2]".
  std::filesystem::path there = pattern;
  std::vector<std::string> parts;
  for (; there.has_relative_path(); there = there.parent_path()) {
    TROUPE_ASSIGN_OR_RETURN(const bool exists, disk.Exists(there));
    if (exists) break;
    parts.insert(parts.begin(), there.filename());
  }
  files = {there};
  for (const std::string& part : parts) {
    for (const std::string& folder : std::exchange(files, {}))
      TROUPE_RETURN_IF_ERROR(AddMatches(folder, part, disk, files));
  }
  if (files.empty()) return NotFound("no file matches ", pattern);
  std::ranges::sort(files);
  return files;
}

}  // namespace

const std::string& PathOfInput(const pb::Job::Input& input) {
  return input.images().empty() ? input.file() : input.images();
}

std::string FieldOfInput(const std::string& step, int index,
                         const pb::Job::Input& input) {
  return absl::StrCat(step, ".input[", index, "].",
                      input.images().empty() ? "file" : "images");
}

absl::StatusOr<std::vector<std::string>> FilesMatching(
    const std::string& pattern, const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const auto paths, PathsMatching(pattern, disk));
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    TROUPE_ASSIGN_OR_RETURN(const auto parts, ListParquetFolder(path, disk));
    if (parts.empty()) files.push_back(path);
    files.insert(files.end(), parts.begin(), parts.end());
  }
  return files;
}

absl::StatusOr<InputData> FindInputData(const pb::Job::Input& input,
                                        DType dtype, const PartialShape& shape,
                                        const DataOptions& options) {
  if (shape.rank() == 0)
    return InvalidArgument("'", input.name(),
                           "' is a scalar, so it cannot take a batch of rows");
  InputRequest request = {
      .name = input.name(),
      .dtype = dtype,
      .shape = shape,
      .array = input.array(),
      .columns = {input.column().begin(), input.column().end()},
      .images = input.images(),
      .skips_loose_pictures = options.skips_loose_pictures,
      .stop = {.token = options.indexing.stop}};
  if (input.images().empty()) {
    TROUPE_ASSIGN_OR_RETURN(request.files, FilesMatching(input.file()));
  }
  CpuDevice device(CpuKernels(), {.threads = AvailableCores()});
  const FileAccess any_path;  // A standing cluster has checked the job's.
  DataCatalog own_catalog;
  return DescribeInput(request, MakeSourceTools(device, any_path),
                       options.indexing.catalog != nullptr
                           ? *options.indexing.catalog
                           : own_catalog);
}

}  // namespace troupe
