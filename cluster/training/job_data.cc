#include "cluster/training/job_data.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "runtime/core/status.h"
#include "runtime/io/array_file.h"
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

// A folder that is there stands for itself, also if it is called "run [2]".
std::string WithFolderEscaped(const std::string& pattern) {
  std::filesystem::path folder = std::filesystem::path(pattern).parent_path();
  for (std::error_code unused; folder.has_relative_path() &&
                               !std::filesystem::is_directory(folder, unused);)
    folder = folder.parent_path();
  return absl::StrReplaceAll(
             folder.string(),
             {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}}) +
         pattern.substr(folder.string().size());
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

absl::StatusOr<std::vector<std::string>> FilesMatching(
    const std::string& pattern) {
  if (std::error_code unused; std::filesystem::exists(pattern, unused) ||
                              pattern.find_first_of("*?[") == std::string::npos)
    return std::vector<std::string>{pattern};
  glob_t found = {};
  const absl::Cleanup free_found = [&found] { globfree(&found); };
  if (glob(WithFolderEscaped(pattern).c_str(), GLOB_NOSORT, nullptr, &found) !=
      0)
    return NotFound("no file matches ", pattern);
  std::vector<std::string> files(found.gl_pathv,
                                 found.gl_pathv + found.gl_pathc);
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
