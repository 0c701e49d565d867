#include "cluster/scoring/result_file.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "cluster/scoring/table_text.h"
#include "runtime/core/status.h"
#include "runtime/data/archive.h"
#include "runtime/data/npy.h"
#include "runtime/data/parquet/parquet_writer.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

enum class ResultFormat { kNpy, kNpz, kCsv, kTsv, kParquet };

absl::StatusOr<ResultFormat> FormatOfResults(const std::string& path) {
  for (const auto& [suffix, format] :
       {std::pair(".npy", ResultFormat::kNpy),
        std::pair(".npz", ResultFormat::kNpz),
        std::pair(".csv", ResultFormat::kCsv),
        std::pair(".tsv", ResultFormat::kTsv),
        std::pair(".parquet", ResultFormat::kParquet)}) {
    if (absl::EndsWithIgnoreCase(path, suffix)) return format;
  }
  return InvalidArgument("cannot tell the format of ", path,
                         "; end its name with .npy, .npz, .csv, .tsv or "
                         ".parquet");
}

// The .npy form of none of the column's rows.
absl::StatusOr<EncodedNpy> EncodeNoRows(const ResultColumn& column,
                                        const NpyWhole& whole) {
  Shape shape = column.row_shape;
  shape.insert(shape.begin(), 0);
  TROUPE_ASSIGN_OR_RETURN(const Tensor none,
                          Tensor::Allocate(column.dtype, shape));
  return EncodeNpy(none, whole);
}

// Writes one job's results. For one thread.
class ResultWriter {
 public:
  ResultWriter(const std::string& path, const PartialResults& results,
               const StopSignal& stop, const FileSystem& disk)
      : path_(path),
        results_(results),
        columns_(results.columns()),
        stop_(stop),
        disk_(disk) {}

  absl::Status WriteTable(char separator) const {
    TROUPE_ASSIGN_OR_RETURN(const std::string header,
                            HeaderLine(columns_, separator));
    OutputFile file(path_, disk_);
    file.Append(header);
    TROUPE_RETURN_IF_ERROR(ForEachBatch([&](const std::vector<Tensor>& batch) {
      TROUPE_ASSIGN_OR_RETURN(const std::string lines,
                              LinesOfBatch(columns_, batch, separator));
      file.Append(lines);
      return file.status();
    }));
    return file.Commit();
  }

  absl::Status WriteParquet() const {
    std::vector<ParquetWriter::Column> columns;
    columns.reserve(columns_.size());
    for (const ResultColumn& column : columns_)
      columns.push_back({column.name, column.dtype, column.row_shape});
    OutputFile file(path_, disk_);
    TROUPE_RETURN_IF_ERROR(file.status());
    TROUPE_ASSIGN_OR_RETURN(const std::unique_ptr<ParquetWriter> writer,
                            ParquetWriter::Create(std::move(columns), file));
    TROUPE_RETURN_IF_ERROR(ForEachBatch([&](const std::vector<Tensor>& batch) {
      return writer->Append(batch);
    }));
    TROUPE_RETURN_IF_ERROR(writer->Finish());
    return file.Commit();
  }

  absl::Status WriteArray() const {
    TROUPE_ASSIGN_OR_RETURN(const StreamedZipMember array, ArrayOf(0));
    OutputFile file(path_, disk_);
    while (file.status().ok() && file.position() < array.size) {
      TROUPE_ASSIGN_OR_RETURN(const std::string piece, array.next());
      file.Append(piece);
    }
    return file.Commit();
  }

  absl::Status WriteArrays() const {
    std::vector<StreamedZipMember> arrays;
    for (size_t i = 0; i < columns_.size(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(arrays.emplace_back(), ArrayOf(i));
    }
    return WriteStreamedZip(path_, arrays, disk_);
  }

 private:
  absl::Status ForEachBatch(
      absl::FunctionRef<absl::Status(const std::vector<Tensor>&)> use) const {
    PartialResults::Reader reader(results_);
    while (true) {
      TROUPE_RETURN_IF_ERROR(stop_.Check());
      TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> batch, reader.Next());
      if (batch.empty()) return absl::OkStatus();
      TROUPE_RETURN_IF_ERROR(use(batch));
    }
  }

  // A column as a .npy file.
  absl::StatusOr<StreamedZipMember> ArrayOf(size_t index) const {
    const ResultColumn& column = columns_[index];
    NpyWhole whole = {.rows = results_.batching().rows};
    if (column.dtype == DType::kString) {
      TROUPE_RETURN_IF_ERROR(
          ForEachBatch([&](const std::vector<Tensor>& batch) {
            for (const std::string& text : batch[index].flat<std::string>())
              whole.string_bytes =
                  std::max(whole.string_bytes, std::ssize(text));
            return absl::OkStatus();
          }));
    }
    TROUPE_ASSIGN_OR_RETURN(const EncodedNpy empty,
                            EncodeNoRows(column, whole));
    const int64_t element_bytes =
        column.dtype == DType::kString
            ? whole.string_bytes
            : static_cast<int64_t>(ElementSize(empty.body.dtype()));
    const auto next = [this, index, whole, header = empty.header,
                       reader = PartialResults::Reader(
                           results_)]() mutable -> absl::StatusOr<std::string> {
      if (!header.empty()) return std::exchange(header, "");
      TROUPE_RETURN_IF_ERROR(stop_.Check());
      TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> batch, reader.Next());
      if (batch.empty()) return Internal("the results ended early");
      TROUPE_ASSIGN_OR_RETURN(const EncodedNpy rows,
                              EncodeNpy(batch[index], whole));
      return std::string(rows.body.raw(), rows.body.bytes());
    };
    return StreamedZipMember{
        column.name + ".npy",
        std::ssize(empty.header) +
            whole.rows * NumElements(column.row_shape) * element_bytes,
        next};
  }

  const std::string& path_;
  const PartialResults& results_;
  const std::vector<ResultColumn> columns_;
  const StopSignal& stop_;
  const FileSystem& disk_;
};

}  // namespace

absl::Status CheckResultFormat(const std::string& path,
                               absl::Span<const ResultColumn> columns) {
  TROUPE_ASSIGN_OR_RETURN(const ResultFormat format, FormatOfResults(path));
  std::set<std::string> names;
  for (const ResultColumn& column : columns) {
    if (!names.insert(column.name).second)
      return InvalidArgument("two results would be called '", column.name,
                             "'; fetch or keep only one of them");
    TROUPE_RETURN_IF_ERROR(Annotate(EncodeNoRows(column, {}).status(),
                                    "cannot write '" + column.name + "'"));
    if (format == ResultFormat::kParquet &&
        (column.dtype == DType::kComplex64 ||
         column.dtype == DType::kComplex128))
      return Unimplemented("Parquet cannot hold '", column.name,
                           "', which is of type ", column.dtype,
                           "; name a .npy or .npz file");
  }
  if (format == ResultFormat::kNpy && columns.size() > 1)
    return InvalidArgument(path, " can hold one array, but there are ",
                           columns.size(), " results (",
                           absl::StrJoin(names, ", "),
                           "); name a .npz, .csv or .parquet file, or fetch "
                           "just one");
  if (format == ResultFormat::kCsv || format == ResultFormat::kTsv)
    return HeaderLine(columns, ',').status();
  return format == ResultFormat::kParquet ? ParquetWriter::CheckAvailable()
                                          : absl::OkStatus();
}

absl::Status WriteResultFile(const std::string& path,
                             const PartialResults& results,
                             const StopSignal& stop, const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const ResultFormat format, FormatOfResults(path));
  const ResultWriter writer(path, results, stop, disk);
  if (format == ResultFormat::kNpy) return writer.WriteArray();
  if (format == ResultFormat::kNpz) return writer.WriteArrays();
  if (format == ResultFormat::kParquet) return writer.WriteParquet();
  return writer.WriteTable(format == ResultFormat::kTsv ? '\t' : ',');
}

}  // namespace troupe
