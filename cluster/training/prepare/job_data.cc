#include "cluster/training/prepare/job_data.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/data/array_file.h"
#include "runtime/kernels/common/lossless_convert.h"

namespace troupe {
namespace {

// Up to this size an array is read, so that a value that does not convert shows
// before the job starts.
constexpr int64_t kMaxCheckedElements = int64_t{1} << 20;

Shape WithoutOnes(Shape shape) {
  shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
  return shape;
}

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

}  // namespace

std::optional<Shape> FitRow(const Shape& row, const PartialShape& batch) {
  if (!batch.has_rank()) return row;
  const PartialShape wanted(
      Shape(batch.dims().begin() + 1, batch.dims().end()));
  if (wanted.Accepts(row)) return row;
  const bool fits =
      wanted.IsFullyKnown() && NumElements(wanted.dims()) == NumElements(row) &&
      (wanted.rank() == 1 || WithoutOnes(wanted.dims()) == WithoutOnes(row));
  return fits ? std::optional(wanted.dims()) : std::nullopt;
}

// The C library's glob takes a listing that fails for one that has ended.
absl::StatusOr<std::vector<std::string>> FilesMatching(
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

absl::StatusOr<InputData> FindInputData(const pb::Job::Input& input,
                                        DType dtype,
                                        const PartialShape& shape) {
  if (shape.rank() == 0)
    return InvalidArgument("'", input.name(),
                           "' is a scalar, so it cannot take a batch of rows");
  InputData data;
  TROUPE_ASSIGN_OR_RETURN(data.files, FilesMatching(input.file()));
  for (const std::string& file : data.files) {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> members,
                            ListArrays(file));
    const std::string& member = data.arrays.emplace_back(
        input.array().empty() && members.size() > 1 ? input.name()
                                                    : input.array());
    TROUPE_ASSIGN_OR_RETURN(const ArrayLayout layout,
                            DescribeArray(file, member));
    const std::optional<Shape> row =
        layout.shape.empty()
            ? std::nullopt
            : FitRow(Shape(layout.shape.begin() + 1, layout.shape.end()),
                     shape);
    if (!row || NumElements(layout.shape) < 0)
      return InvalidArgument(file, " has shape ", layout.shape, ", but '",
                             input.name(), "' takes batches of shape ", shape);
    if (data.arrays.size() > 1 && *row != data.row_shape)
      return InvalidArgument(file, " has rows of shape ", *row, ", but ",
                             data.files[0], " has ", data.row_shape);
    data.row_shape = *row;
    if (__builtin_add_overflow(data.rows, layout.shape[0], &data.rows))
      return InvalidArgument(file, " has too many rows");
    if (NumElements(layout.shape) <=
        kMaxCheckedElements / std::ssize(data.files)) {
      TROUPE_ASSIGN_OR_RETURN(const Tensor array, ReadArray(file, member));
      TROUPE_RETURN_IF_ERROR(
          Annotate(ConvertLosslessly(array, dtype).status(), file));
    }
  }
  return data;
}

}  // namespace troupe
