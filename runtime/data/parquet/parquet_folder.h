// A table that Spark, Dask or pyarrow has written as a folder of Parquet files.
#ifndef TROUPE_RUNTIME_DATA_PARQUET_PARQUET_FOLDER_H_
#define TROUPE_RUNTIME_DATA_PARQUET_PARQUET_FOLDER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/data/table/table_file.h"
#include "runtime/io/file_system.h"

namespace troupe {

// The paths of the table's parts, sorted. None if `folder` is no folder, or has
// no file whose name ends in ".parquet". Names that start with "." or "_" are
// the writer's own, and subfolders such as "year=2024" are partitions. Anything
// else is an error, so that no rows are left out or mixed in unnoticed.
absl::StatusOr<std::vector<std::string>> ListParquetFolder(
    const std::string& folder, const FileSystem& disk);

// `part`, with a further column for each folder such as "year=2024" that leads
// to its `path`, unless it has that column itself.
std::unique_ptr<TableFile> WithPartitionColumns(std::unique_ptr<TableFile> part,
                                                const std::string& path);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_PARQUET_PARQUET_FOLDER_H_
