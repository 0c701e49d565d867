#include "runtime/data/parquet/parquet_writer.h"

#include <cstdint>
#include <limits>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "runtime/core/status.h"
#include "runtime/data/parquet/load_arrow.h"

namespace troupe {
namespace {

// A row group ends with the row that brings it to this size.
constexpr int64_t kWrittenGroupBytes = int64_t{16} << 20;
// What an element costs beyond its own bytes, in offsets and levels.
constexpr int64_t kElementOverhead = 8;

absl::StatusOr<EncodedColumn> Encoded(const ParquetWriter::Column& column) {
  const DType dtype = column.dtype;
  if (!IsFloating(dtype) && !IsInteger(dtype) && dtype != DType::kBool &&
      dtype != DType::kString)
    return Unimplemented("the column \"", column.name, "\" is ", dtype,
                         ", which Parquet cannot hold");
  const int64_t size = NumElements(column.row_shape);
  if (size <= 0 || size > std::numeric_limits<int32_t>::max())
    return Unimplemented("the column \"", column.name,
                         "\" has rows of the shape ", column.row_shape,
                         ", which cannot be written as Parquet");
  return EncodedColumn{
      .name = column.name,
      .dtype = dtype == DType::kBfloat16 ? DType::kFloat : dtype,
      .row_shape = {column.row_shape.begin(), column.row_shape.end()}};
}

void AppendColumnElements(const Tensor& rows, GroupElements& group) {
  if (rows.dtype() == DType::kString) {
    for (const std::string& text : rows.flat<std::string>()) {
      group.bytes.append(text);
      group.offsets.push_back(static_cast<int64_t>(group.bytes.size()));
    }
  } else if (rows.dtype() == DType::kBfloat16) {
    for (const Bfloat16 value : rows.flat<Bfloat16>()) {
      const uint32_t widened = uint32_t{value.bits} << 16;
      group.bytes.append(reinterpret_cast<const char*>(&widened),
                         sizeof(widened));
    }
  } else {
    group.bytes.append(rows.raw(), rows.bytes());
  }
}

class GroupingWriter final : public ParquetWriter {
 public:
  GroupingWriter(std::vector<Column> columns, OutputFile& file)
      : columns_(std::move(columns)), file_(file), group_(columns_.size()) {}

  absl::Status Start() {
    std::vector<EncodedColumn> encoded;
    absl::flat_hash_set<absl::string_view> names;
    for (const Column& column : columns_) {
      if (!names.insert(column.name).second)
        return InvalidArgument("two columns are named \"", column.name, "\"");
      TROUPE_ASSIGN_OR_RETURN(encoded.emplace_back(), Encoded(column));
      const int64_t element_bytes =
          IsPlain(column.dtype) ? ElementSize(column.dtype) : 0;
      least_row_bytes_ +=
          NumElements(column.row_shape) * (element_bytes + kElementOverhead);
    }
    if (columns_.empty())
      return InvalidArgument("a Parquet file needs at least one column");
    TROUPE_ASSIGN_OR_RETURN(const ArrowModule* arrow, LoadArrow());
    const auto write = [&file = file_](std::string_view bytes) {
      file.Append({bytes.data(), bytes.size()});
      return file.status().ok();
    };
    return Checked(arrow->CreateFile(encoded, write, encoder_));
  }

  absl::Status Append(absl::Span<const Tensor> batch) override {
    if (status_.ok()) status_ = AppendRows(batch);
    return status_;
  }

  absl::Status Finish() override {
    if (status_.ok() && group_rows_ > 0) status_ = WriteGroup();
    if (status_.ok()) status_ = Checked(encoder_->Finish());
    return std::exchange(
        status_, status_.ok() ? FailedPrecondition("the Parquet file has ended")
                              : status_);
  }

 private:
  absl::Status Checked(const ArrowFailure& failure) const {
    TROUPE_RETURN_IF_ERROR(file_.status());
    if (failure) return Internal("cannot write Parquet: ", *failure);
    return absl::OkStatus();
  }

  absl::Status CheckBatch(absl::Span<const Tensor> batch) const {
    if (batch.size() != columns_.size())
      return InvalidArgument("a batch has ", batch.size(), " tensors for ",
                             columns_.size(), " columns");
    for (size_t i = 0; i < batch.size(); ++i) {
      const Column& column = columns_[i];
      Shape shape = column.row_shape;
      shape.insert(shape.begin(), batch[0].rank() > 0 ? batch[0].dim(0) : 1);
      if (batch[i].dtype() != column.dtype || batch[i].shape() != shape)
        return InvalidArgument("the column \"", column.name, "\" was given ",
                               batch[i].dtype(), " ", batch[i].shape(),
                               " and not ", column.dtype, " ", shape);
    }
    return absl::OkStatus();
  }

  int64_t RowBytes(absl::Span<const Tensor> batch, int64_t row) const {
    int64_t bytes = least_row_bytes_;
    for (const Tensor& column : batch) {
      if (column.dtype() != DType::kString) continue;
      const int64_t width = column.size() / column.dim(0);
      for (const std::string& text :
           column.flat<std::string>().subspan(row * width, width))
        bytes += static_cast<int64_t>(text.size());
    }
    return bytes;
  }

  absl::Status AppendRows(absl::Span<const Tensor> batch) {
    TROUPE_RETURN_IF_ERROR(CheckBatch(batch));
    const int64_t rows = batch[0].dim(0);
    for (int64_t begin = 0, end = 0; begin < rows; begin = end) {
      while (end < rows && group_bytes_ < kWrittenGroupBytes)
        group_bytes_ += RowBytes(batch, end++);
      for (size_t i = 0; i < batch.size(); ++i)
        AppendColumnElements(batch[i].Rows(begin, end), group_[i]);
      group_rows_ += end - begin;
      if (group_bytes_ >= kWrittenGroupBytes)
        TROUPE_RETURN_IF_ERROR(WriteGroup());
    }
    return absl::OkStatus();
  }

  absl::Status WriteGroup() {
    const ArrowFailure failure = encoder_->AddGroup(group_rows_, group_);
    group_.assign(columns_.size(), {});
    group_rows_ = group_bytes_ = 0;
    return Checked(failure);
  }

  const std::vector<Column> columns_;
  OutputFile& file_;
  int64_t least_row_bytes_ = 0;
  std::unique_ptr<FileEncoder> encoder_;
  absl::Status status_;

  std::vector<GroupElements> group_;
  int64_t group_rows_ = 0;
  int64_t group_bytes_ = 0;
};

}  // namespace

absl::Status ParquetWriter::CheckAvailable() { return LoadArrow().status(); }

absl::StatusOr<std::unique_ptr<ParquetWriter>> ParquetWriter::Create(
    std::vector<Column> columns, OutputFile& file) {
  auto writer = std::make_unique<GroupingWriter>(std::move(columns), file);
  TROUPE_RETURN_IF_ERROR(writer->Start());
  return writer;
}

}  // namespace troupe
