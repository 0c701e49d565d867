#include "cluster/scoring/kept_columns.h"

#include <memory>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/data/array_file.h"
#include "runtime/data/parquet/parquet_file.h"
#include "runtime/data/source/file_format.h"
#include "runtime/data/table/column_names.h"

namespace troupe {
namespace {

absl::StatusOr<DType> TypeInArrays(const pb::Job::Input& keep,
                                   const std::string& path) {
  TROUPE_ASSIGN_OR_RETURN(const auto members, ListArrays(path));
  TROUPE_ASSIGN_OR_RETURN(
      const ArrayLayout layout,
      DescribeArray(path, keep.array().empty() && members.size() > 1
                              ? keep.name()
                              : keep.array()));
  return layout.dtype;
}

// Columns of several types, and those that only a folder's name gives, are read
// as text, or else refused by the source.
absl::StatusOr<DType> TypeInParquet(const pb::Job::Input& keep,
                                    const std::string& path) {
  TROUPE_ASSIGN_OR_RETURN(const DataFile file, DataFile::Open(path));
  const absl::StatusOr<std::unique_ptr<TableFile>> table =
      OpenParquet(path, file, std::make_shared<PausedCursors>());
  TROUPE_RETURN_IF_ERROR(Annotate(table.status(), path));
  const ColumnNames names((*table)->columns());
  DType common = DType::kInvalid;
  for (const std::string& name : keep.column()) {
    const absl::StatusOr<int> column = names.Find(name);
    const DType own = column.ok() ? (*table)->TypeOf(*column) : DType::kString;
    common = common == DType::kInvalid || common == own ? own : DType::kString;
  }
  return common;
}

// Also has `keep` name what it takes, where the source's default is another.
absl::StatusOr<ResultColumn> ChooseColumn(pb::Job::Input& keep,
                                          bool has_own_source) {
  ResultColumn column = {keep.name(), DType::kString};
  const auto name_column = [&] {
    if (keep.column().empty()) keep.add_column(keep.name());
  };
  if (!keep.images().empty()) {
    name_column();
    return column;
  }
  TROUPE_ASSIGN_OR_RETURN(const auto files, FilesMatching(keep.file()));
  TROUPE_ASSIGN_OR_RETURN(
      const pb::SourceFile first,
      IdentifyFile(files[0],
                   {.name = keep.name(),
                    .dtype = DType::kString,
                    .array = keep.array(),
                    .columns = {keep.column().begin(), keep.column().end()}}));
  if (first.format() == pb::SourceFile::ARRAY) {
    if (!has_own_source && keep.array().empty()) keep.set_array(keep.name());
    TROUPE_ASSIGN_OR_RETURN(column.dtype, TypeInArrays(keep, files[0]));
  } else if (first.format() == pb::SourceFile::PARQUET) {
    name_column();
    TROUPE_ASSIGN_OR_RETURN(column.dtype, TypeInParquet(keep, files[0]));
  } else if (first.format() == pb::SourceFile::CSV) {
    column.holds_cells = true;
  } else if (!has_own_source) {
    return InvalidArgument(files[0], " holds records, which have no column '",
                           keep.name(),
                           "'; have the model give it as an output, or keep it "
                           "from another file");
  }
  return column;
}

}  // namespace

absl::StatusOr<KeptColumn> FindKeptColumn(pb::Job::Input& keep,
                                          const pb::Job::Input& first_input,
                                          const DataOptions& options) {
  const bool has_own_source = !PathOfInput(keep).empty();
  if (!has_own_source) {
    keep.set_file(first_input.file());
    keep.set_images(first_input.images());
  }
  TROUPE_ASSIGN_OR_RETURN(ResultColumn column,
                          ChooseColumn(keep, has_own_source));
  TROUPE_ASSIGN_OR_RETURN(
      InputData data,
      FindInputData(keep, column.dtype, PartialShape(), options));
  column.row_shape = data.row_shape;
  return KeptColumn{std::move(column), std::move(data)};
}

}  // namespace troupe
