#include <arrow/extension_type.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <parquet/arrow/schema.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "runtime/data/parquet/arrow/codec.h"
#include "runtime/data/parquet/arrow/memory.h"

namespace troupe::arrow_codec {
namespace {

constexpr char kRowsDisagree[] = "its footer's counts of rows disagree";

// A file ends with its footer, the footer's size and a mark.
std::shared_ptr<parquet::FileMetaData> ParsedFooter(const ByteReader& file,
                                                    int64_t size) {
  struct {
    uint32_t footer_bytes;
    char mark[4];
  } end = {};
  constexpr int64_t kEndBytes = sizeof(end);
  if (size >= kEndBytes)
    file(size - kEndBytes, kEndBytes, reinterpret_cast<char*>(&end));
  const std::string_view mark(end.mark, sizeof(end.mark));
  if (mark == "PARE") throw std::runtime_error("it is encrypted");
  if (mark != "PAR1" || end.footer_bytes > size - kEndBytes)
    throw std::runtime_error(
        "it has no footer, so it is cut short or is not Parquet");
  std::string footer(end.footer_bytes, 0);
  if (!file(size - kEndBytes - end.footer_bytes, end.footer_bytes,
            footer.data()))
    throw std::runtime_error("its footer cannot be read");
  return parquet::FileMetaData::Make(footer.data(), &end.footer_bytes,
                                     parquet::ReaderProperties(Memory()));
}

// What lies inside any lists, dictionaries and extensions.
const arrow::DataType& ValueType(const arrow::DataType& type) {
  if (type.id() == arrow::Type::DICTIONARY)
    return ValueType(
        *static_cast<const arrow::DictionaryType&>(type).value_type());
  if (type.id() == arrow::Type::EXTENSION)
    return ValueType(
        *static_cast<const arrow::ExtensionType&>(type).storage_type());
  if (arrow::is_list(type.id()) || arrow::is_list_view(type.id()))
    return ValueType(*type.field(0)->type());
  return type;
}

// Times and dates are stored as integers too, but in a unit that the writer
// chose, so they would silently mean something else in the next file.
bool IsNumberOrString(arrow::Type::type type) {
  return arrow::is_integer(type) || arrow::is_floating(type) ||
         arrow::is_base_binary_like(type) || arrow::is_binary_view_like(type) ||
         arrow::is_fixed_size_binary(type) || arrow::is_decimal(type) ||
         type == arrow::Type::BOOL || type == arrow::Type::NA;
}

DType DecodedType(const parquet::ColumnDescriptor& leaf) {
  const parquet::LogicalType& logical = *leaf.logical_type();
  if (logical.is_decimal()) return DType::kString;
  const bool is_unsigned =
      logical.is_int() &&
      !static_cast<const parquet::IntLogicalType&>(logical).is_signed();
  switch (leaf.physical_type()) {
    case parquet::Type::BOOLEAN:
      return DType::kBool;
    case parquet::Type::INT32:
      return is_unsigned ? DType::kUint32 : DType::kInt32;
    case parquet::Type::INT64:
      return is_unsigned ? DType::kUint64 : DType::kInt64;
    case parquet::Type::FLOAT:
      return DType::kFloat;
    case parquet::Type::DOUBLE:
      return DType::kDouble;
    case parquet::Type::BYTE_ARRAY:
      return DType::kString;
    case parquet::Type::FIXED_LEN_BYTE_ARRAY:
      return logical.is_float16() && leaf.type_length() == sizeof(Half)
                 ? DType::kHalf
                 : DType::kString;
    default:
      return DType::kInvalid;
  }
}

// `leaf` is the field's first, if it has any.
StoredColumn Described(const arrow::Field& field,
                       const parquet::ColumnDescriptor* leaf) {
  StoredColumn column = {.name = field.name(),
                         .type = field.type()->ToString()};
  if (leaf == nullptr || !IsNumberOrString(ValueType(*field.type()).id()))
    return column;
  column.dtype = DecodedType(*leaf);
  if (leaf->logical_type()->is_decimal())
    column.decimal_scale = leaf->type_scale();
  column.depth = leaf->max_repetition_level();
  column.physical_type = leaf->physical_type();
  column.value_bytes = leaf->type_length();
  column.defined_level = leaf->max_definition_level();
  return column;
}

StoredChunk Described(const parquet::ColumnChunkMetaData& chunk,
                      const parquet::FileMetaData& file, int64_t file_bytes) {
  if (chunk.crypto_metadata() != nullptr)
    throw std::runtime_error("it is encrypted");
  if (!chunk.file_path().empty())
    throw std::runtime_error("it only lists the rows of other files");
  int64_t offset = chunk.data_page_offset();
  if (chunk.has_dictionary_page() && chunk.dictionary_page_offset() > 0)
    offset = std::min(offset, chunk.dictionary_page_offset());
  const int64_t bytes = chunk.total_compressed_size();
  if (offset < 0 || bytes < 0 || bytes > file_bytes - offset ||
      chunk.num_values() < 0 || chunk.total_uncompressed_size() < 0)
    throw std::runtime_error("its footer places a column outside the file");
  return {.offset = offset,
          .bytes = bytes,
          .entries = chunk.num_values(),
          .plain_bytes = chunk.total_uncompressed_size(),
          .codec = chunk.compression(),
          .is_always_compressed = file.writer_version().VersionLt(
              parquet::ApplicationVersion::PARQUET_CPP_10353_FIXED_VERSION())};
}

}  // namespace

ParquetFooter ReadFooter(const ByteReader& file, int64_t size) {
  const auto metadata = ParsedFooter(file, size);
  const parquet::SchemaDescriptor& leaves = *metadata->schema();
  std::shared_ptr<arrow::Schema> schema;
  PARQUET_THROW_NOT_OK(parquet::arrow::FromParquetSchema(
      &leaves, parquet::default_arrow_reader_properties(),
      metadata->key_value_metadata(), &schema));

  ParquetFooter footer;
  std::vector<int> first_leaves;
  for (int field = 0, leaf = 0; field < schema->num_fields(); ++field) {
    const int first = first_leaves.emplace_back(leaf);
    while (leaf < leaves.num_columns() &&
           leaves.GetColumnRoot(leaf) ==
               leaves.group_node()->field(field).get())
      ++leaf;
    footer.columns.push_back(Described(
        *schema->field(field), leaf > first ? leaves.Column(first) : nullptr));
  }

  int64_t rows_left = metadata->num_rows();
  for (int index = 0; index < metadata->num_row_groups(); ++index) {
    const auto group = metadata->RowGroup(index);
    StoredGroup& stored = footer.groups.emplace_back();
    stored.rows = group->num_rows();
    if (stored.rows < 0 || stored.rows > rows_left)
      throw std::runtime_error(kRowsDisagree);
    rows_left -= stored.rows;
    stored.chunks.resize(footer.columns.size());
    for (size_t i = 0; i < footer.columns.size() && stored.rows > 0; ++i) {
      if (footer.columns[i].dtype != DType::kInvalid)
        stored.chunks[i] =
            Described(*group->ColumnChunk(first_leaves[i]), *metadata, size);
    }
  }
  if (rows_left != 0) throw std::runtime_error(kRowsDisagree);
  return footer;
}

}  // namespace troupe::arrow_codec
