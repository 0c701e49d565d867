#include <arrow/array/array_binary.h>
#include <arrow/array/data.h>
#include <arrow/array/util.h>
#include <arrow/io/interfaces.h>
#include <arrow/ipc/writer.h>
#include <arrow/type.h>
#include <arrow/util/base64.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/schema.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>

#include <stdexcept>
#include <utility>

#include "runtime/data/parquet/arrow/codec.h"
#include "runtime/data/parquet/arrow/memory.h"

namespace troupe::arrow_codec {
namespace {

class CallbackOutput final : public arrow::io::OutputStream {
 public:
  explicit CallbackOutput(ByteWriter write) : write_(std::move(write)) {}

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> Tell() const override { return position_; }

  using OutputStream::Write;
  arrow::Status Write(const void* data, int64_t size) override {
    position_ += size;
    return write_({static_cast<const char*>(data), static_cast<size_t>(size)})
               ? arrow::Status::OK()
               : arrow::Status::IOError("the file cannot be written");
  }

 private:
  const ByteWriter write_;
  int64_t position_ = 0;
};

std::shared_ptr<arrow::DataType> ElementType(DType dtype, bool is_text) {
  switch (dtype) {
    case DType::kBool:
      return arrow::boolean();
    case DType::kInt8:
      return arrow::int8();
    case DType::kInt16:
      return arrow::int16();
    case DType::kInt32:
      return arrow::int32();
    case DType::kInt64:
      return arrow::int64();
    case DType::kUint8:
      return arrow::uint8();
    case DType::kUint16:
      return arrow::uint16();
    case DType::kUint32:
      return arrow::uint32();
    case DType::kUint64:
      return arrow::uint64();
    case DType::kHalf:
      return arrow::float16();
    case DType::kFloat:
      return arrow::float32();
    case DType::kDouble:
      return arrow::float64();
    case DType::kString:
      return is_text ? arrow::utf8() : arrow::binary();
    default:
      throw std::invalid_argument("a column has an unsupported type");
  }
}

std::shared_ptr<arrow::Buffer> PackedBits(const std::string& booleans) {
  std::string bits((booleans.size() + 7) / 8, 0);
  for (size_t i = 0; i < booleans.size(); ++i)
    bits[i / 8] |= (booleans[i] != 0) << (i % 8);
  return arrow::Buffer::FromString(std::move(bits));
}

// Views the elements. Strings are binary here, whatever the schema says.
std::shared_ptr<arrow::Array> ElementArray(DType dtype, int64_t count,
                                           const GroupElements& elements) {
  const auto bytes = std::make_shared<arrow::Buffer>(elements.bytes);
  if (dtype == DType::kString)
    return std::make_shared<arrow::LargeBinaryArray>(
        count, arrow::Buffer::Wrap(elements.offsets), bytes);
  return arrow::MakeArray(arrow::ArrayData::Make(
      ElementType(dtype, false), count,
      {nullptr, dtype == DType::kBool ? PackedBits(elements.bytes) : bytes}));
}

bool IsUtf8(const arrow::Array& strings) {
  const arrow::BufferVector& buffers = strings.data()->buffers;
  return arrow::LargeStringArray(strings.length(), buffers[1], buffers[2])
      .ValidateUTF8()
      .ok();
}

// DecodedEntries::repeats describes them.
std::vector<int16_t> RepeatLevels(const std::vector<int64_t>& row_shape,
                                  int64_t count) {
  auto depth = static_cast<int16_t>(row_shape.size());
  std::vector<int16_t> levels(count, depth);
  for (int64_t stride = 1; depth > 0;) {
    stride *= row_shape[--depth];
    for (int64_t i = 0; i < count; i += stride) levels[i] = depth;
  }
  return levels;
}

class ParquetEncoder final : public FileEncoder {
 public:
  ParquetEncoder(const std::vector<EncodedColumn>& columns, ByteWriter file)
      : columns_(columns), is_text_(columns.size(), true) {
    properties_ = parquet::WriterProperties::Builder()
                      .memory_pool(Memory())
                      ->compression(parquet::Compression::SNAPPY)
                      ->enable_page_checksum()
                      ->disable_write_page_index()
                      ->build();
    writer_ = parquet::ParquetFileWriter::Open(
        std::make_shared<CallbackOutput>(std::move(file)),
        ParquetSchema(*ArrowSchema()), properties_);
  }

  ArrowFailure AddGroup(int64_t rows,
                        const std::vector<GroupElements>& columns) override {
    return Caught([&] {
      parquet::RowGroupWriter* group = writer_->AppendRowGroup();
      for (size_t i = 0; i < columns.size(); ++i)
        WriteChunk(i, rows, columns[i], *group->NextColumn());
      group->Close();
    });
  }

  ArrowFailure Finish() override {
    return Caught([&] {
      // Only now is it known which strings are text. Text and binary are stored
      // alike, and differ only in the schema, which goes into the footer.
      const std::shared_ptr<arrow::Schema> schema = ArrowSchema();
      const_cast<parquet::SchemaDescriptor*>(writer_->schema())
          ->Init(ParquetSchema(*schema));
      // Parquet's own schema cannot say that a list has a fixed size.
      PARQUET_ASSIGN_OR_THROW(
          const auto serialized,
          arrow::ipc::SerializeSchema(*schema, properties_->memory_pool()));
      writer_->AddKeyValueMetadata(arrow::key_value_metadata(
          {"ARROW:schema"},
          {arrow::util::base64_encode(serialized->ToString())}));
      writer_->Close();
    });
  }

 private:
  std::shared_ptr<arrow::Schema> ArrowSchema() const {
    arrow::FieldVector fields;
    for (size_t i = 0; i < columns_.size(); ++i) {
      const EncodedColumn& column = columns_[i];
      auto type = ElementType(column.dtype, is_text_[i]);
      for (size_t axis = column.row_shape.size(); axis-- > 0;)
        type = arrow::fixed_size_list(
            type, static_cast<int32_t>(column.row_shape[axis]));
      fields.push_back(arrow::field(column.name, type));
    }
    return arrow::schema(std::move(fields));
  }

  std::shared_ptr<parquet::schema::GroupNode> ParquetSchema(
      const arrow::Schema& schema) const {
    std::shared_ptr<parquet::SchemaDescriptor> converted;
    PARQUET_THROW_NOT_OK(parquet::arrow::ToParquetSchema(
        &schema, *properties_, *arrow_properties_, &converted));
    return std::static_pointer_cast<parquet::schema::GroupNode>(
        converted->schema_root());
  }

  void WriteChunk(size_t index, int64_t rows, const GroupElements& elements,
                  parquet::ColumnWriter& chunk) {
    const EncodedColumn& column = columns_[index];
    int64_t count = rows;
    for (const int64_t size : column.row_shape) count *= size;
    const auto array = ElementArray(column.dtype, count, elements);
    if (column.dtype == DType::kString && is_text_[index])
      is_text_[index] = IsUtf8(*array);
    const std::vector<int16_t> defined(count,
                                       chunk.descr()->max_definition_level());
    const std::vector<int16_t> repeats = RepeatLevels(column.row_shape, count);
    parquet::ArrowWriteContext context(properties_->memory_pool(),
                                       arrow_properties_.get());
    PARQUET_THROW_NOT_OK(chunk.WriteArrow(
        defined.data(), column.row_shape.empty() ? nullptr : repeats.data(),
        count, *array, &context, /*leaf_field_nullable=*/true));
  }

  const std::vector<EncodedColumn> columns_;
  std::vector<bool> is_text_;  // Whether all of its strings so far were UTF-8.
  const std::shared_ptr<parquet::ArrowWriterProperties> arrow_properties_ =
      parquet::default_arrow_writer_properties();
  std::shared_ptr<parquet::WriterProperties> properties_;
  std::unique_ptr<parquet::ParquetFileWriter> writer_;
};

}  // namespace

std::unique_ptr<FileEncoder> CreateFile(
    const std::vector<EncodedColumn>& columns, ByteWriter file) {
  return std::make_unique<ParquetEncoder>(columns, std::move(file));
}

}  // namespace troupe::arrow_codec
