#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/util/decimal.h>
#include <parquet/column_page.h>
#include <parquet/column_reader.h>
#include <parquet/schema.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "runtime/data/parquet/arrow/codec.h"
#include "runtime/data/parquet/arrow/memory.h"

namespace troupe::arrow_codec {
namespace {

constexpr char kTooFewValues[] = "a page has fewer values than it says";

// A chunk's bytes for a page reader, which peeks at a page's header, and then
// reads the header and the page. Unlike Arrow's own streams, it can leave
// pages out without reading them.
class ChunkInput final : public arrow::io::InputStream {
 public:
  ChunkInput(ByteReader file, const StoredChunk& chunk, int64_t start)
      : file_(std::move(file)),
        position_(start),
        end_(chunk.offset + chunk.bytes) {}

  // The next read is of a page that nobody looks at.
  void PassOverPage() { is_passing_over_ = true; }
  int64_t header_offset() const { return header_offset_; }

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> Tell() const override { return position_; }

  arrow::Result<std::string_view> Peek(int64_t size) override {
    header_offset_ = position_;
    header_.resize(Left(size));
    ARROW_RETURN_NOT_OK(Fetch(Left(size), header_.data()));
    return header_;
  }

  arrow::Result<int64_t> Read(int64_t size, void* target) override {
    size = Left(size);
    ARROW_RETURN_NOT_OK(Fetch(size, static_cast<char*>(target)));
    position_ += size;
    return size;
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t size) override {
    if (std::exchange(is_passing_over_, false)) {
      position_ += Left(size);
      size = 0;
    }
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer,
                          arrow::AllocateBuffer(Left(size), Memory()));
    ARROW_RETURN_NOT_OK(Read(size, buffer->mutable_data()));
    return buffer;
  }

 private:
  int64_t Left(int64_t size) const {
    return std::clamp<int64_t>(size, 0, end_ - position_);
  }

  arrow::Status Fetch(int64_t size, char* target) const {
    return size == 0 || file_(position_, size, target)
               ? arrow::Status::OK()
               : arrow::Status::IOError("the file cannot be read");
  }

  const ByteReader file_;
  int64_t position_;
  const int64_t end_;
  bool is_passing_over_ = false;
  int64_t header_offset_ = 0;
  std::string header_;
};

// All that decoding needs of the file's schema.
parquet::ColumnDescriptor Descriptor(const StoredColumn& column) {
  return {parquet::schema::PrimitiveNode::Make(
              column.name, parquet::Repetition::OPTIONAL,
              static_cast<parquet::Type::type>(column.physical_type),
              parquet::ConvertedType::NONE, column.value_bytes),
          static_cast<int16_t>(column.defined_level),
          static_cast<int16_t>(column.depth)};
}

// `entries` is how many the pages of `input` hold.
std::unique_ptr<parquet::PageReader> OpenPages(
    std::shared_ptr<ChunkInput> input, const parquet::ColumnDescriptor& column,
    const StoredChunk& chunk, int64_t entries) {
  parquet::ReaderProperties properties(Memory());
  properties.set_page_checksum_verification(true);
  return parquet::PageReader::Open(
      std::move(input), entries,
      static_cast<parquet::Compression::type>(chunk.codec), properties, column,
      chunk.is_always_compressed);
}

// A chunk's pages from `start` on, with its dictionary before the first that
// needs it. Most pages of a column of measurements do not, as a writer gives up
// on a dictionary once that is as large as several pages.
class PagesFrom final : public parquet::PageReader {
 public:
  // `held_bytes` is kept at about what the pages and their decoder hold.
  PagesFrom(ByteReader file, const parquet::ColumnDescriptor& column,
            const StoredChunk& chunk, const StoredPage& start,
            int64_t& held_bytes)
      : file_(std::move(file)),
        column_(column),
        chunk_(chunk),
        pages_(Open(start)),
        held_bytes_(held_bytes) {}

  std::shared_ptr<parquet::Page> NextPage() override {
    std::shared_ptr<parquet::Page> page =
        waiting_ != nullptr ? std::move(waiting_) : pages_->NextPage();
    if (page == nullptr) return nullptr;
    if (!dictionary_bytes_ && NeedsDictionary(*page)) {
      waiting_ = std::move(page);
      page = Open({.offset = chunk_.offset})->NextPage();
      if (page == nullptr || page->type() != parquet::PageType::DICTIONARY_PAGE)
        throw std::runtime_error("its dictionary is missing");
    }
    if (page->type() == parquet::PageType::DICTIONARY_PAGE) {
      dictionary_bytes_ =
          DecodedBytes(static_cast<const parquet::DictionaryPage&>(*page));
      // The chunk's own reader keeps its buffer.
      if (waiting_ == nullptr) largest_page_ = page->size();
    } else {
      largest_page_ = std::max<int64_t>(largest_page_, page->size());
    }
    held_bytes_ = largest_page_ + dictionary_bytes_.value_or(0);
    return page;
  }

  void set_max_page_header_size(uint32_t size) override {
    pages_->set_max_page_header_size(size);
  }

 private:
  static bool NeedsDictionary(const parquet::Page& page) {
    if (page.type() == parquet::PageType::DICTIONARY_PAGE) return false;
    const auto encoding =
        static_cast<const parquet::DataPage&>(page).encoding();
    return encoding == parquet::Encoding::RLE_DICTIONARY ||
           encoding == parquet::Encoding::PLAIN_DICTIONARY;
  }

  int64_t DecodedBytes(const parquet::DictionaryPage& page) const {
    const bool has_pointers =
        column_.physical_type() >= parquet::Type::BYTE_ARRAY;
    return page.size() +
           (has_pointers ? sizeof(parquet::ByteArray) * page.num_values() : 0);
  }

  std::unique_ptr<parquet::PageReader> Open(const StoredPage& start) const {
    return OpenPages(std::make_shared<ChunkInput>(file_, chunk_, start.offset),
                     column_, chunk_, chunk_.entries - start.first_entry);
  }

  const ByteReader file_;
  const parquet::ColumnDescriptor& column_;
  const StoredChunk chunk_;
  const std::unique_ptr<parquet::PageReader> pages_;
  int64_t& held_bytes_;
  std::shared_ptr<parquet::Page> waiting_;  // For its dictionary to go first.
  std::optional<int64_t> dictionary_bytes_;
  int64_t largest_page_ = 0;
};

template <typename Physical>
class TypedDecoder final : public ChunkDecoder {
 public:
  TypedDecoder(const ByteReader& file, const StoredColumn& column,
               const StoredChunk& chunk, const StoredPage& start)
      : column_(column),
        descriptor_(Descriptor(column)),
        reader_(std::static_pointer_cast<parquet::TypedColumnReader<Physical>>(
            parquet::ColumnReader::Make(
                &descriptor_,
                std::make_unique<PagesFrom>(file, descriptor_, chunk, start,
                                            page_bytes_),
                Memory()))) {}

  int64_t held_bytes() const override { return sizeof(*this) + page_bytes_; }

  ArrowFailure Skip(int64_t count) override {
    return Caught([&] {
      if (reader_->Skip(count) != count)
        throw std::runtime_error(kTooFewValues);
    });
  }

  ArrowFailure Next(int64_t most, DecodedEntries& entries) override {
    return Caught([&] {
      int64_t value_count = 0;
      const int64_t count =
          reader_->ReadBatch(std::min(most, kMostEntries), defined_, repeats_,
                             values_, &value_count);
      const auto is_missing = [&](int16_t level) {
        return level != column_.defined_level;
      };
      const int64_t leading =
          column_.defined_level == 0
              ? count
              : std::find_if(defined_, defined_ + count, is_missing) - defined_;
      if (leading > value_count) throw std::runtime_error(kTooFewValues);
      entries = {.count = count,
                 .leading_values = leading,
                 .values = Presented(leading),
                 .repeats = column_.depth > 0 ? repeats_ : nullptr};
    });
  }

 private:
  using Value = typename Physical::c_type;
  static constexpr int64_t kMostEntries = 2048;
  static constexpr bool kHoldsBytes = std::is_class_v<Value>;

  // The first values, as the column's dtype.
  const void* Presented(int64_t count) {
    if (column_.dtype == DType::kString) {
      strings_.resize(count);
      decimals_.resize(column_.decimal_scale ? count : 0);
      for (int64_t i = 0; i < count; ++i) {
        if (column_.decimal_scale) {
          decimals_[i] = Unscaled(values_[i]).ToString(*column_.decimal_scale);
          strings_[i] = decimals_[i];
        } else {
          strings_[i] = BytesOf(values_[i]);
        }
      }
      return strings_.data();
    }
    if (column_.dtype == DType::kHalf) {
      halves_.resize(count);
      for (int64_t i = 0; i < count; ++i)
        std::memcpy(&halves_[i], BytesOf(values_[i]).data(), sizeof(Half));
      return halves_.data();
    }
    return values_;
  }

  std::string_view BytesOf(const Value& value) const {
    if constexpr (std::is_same_v<Value, parquet::ByteArray>) {
      return {reinterpret_cast<const char*>(value.ptr), value.len};
    } else if constexpr (kHoldsBytes) {
      return {reinterpret_cast<const char*>(value.ptr),
              static_cast<size_t>(column_.value_bytes)};
    } else {
      return {reinterpret_cast<const char*>(&value), sizeof(value)};
    }
  }

  arrow::Decimal256 Unscaled(const Value& value) const {
    if constexpr (kHoldsBytes) {
      const std::string_view bytes = BytesOf(value);
      PARQUET_ASSIGN_OR_THROW(
          const arrow::Decimal256 decimal,
          arrow::Decimal256::FromBigEndian(value.ptr,
                                           static_cast<int32_t>(bytes.size())));
      return decimal;
    } else {
      return {static_cast<int64_t>(value)};
    }
  }

  const StoredColumn column_;
  const parquet::ColumnDescriptor descriptor_;
  int64_t page_bytes_ = 0;
  const std::shared_ptr<parquet::TypedColumnReader<Physical>> reader_;

  int16_t defined_[kMostEntries];
  int16_t repeats_[kMostEntries];
  Value values_[kMostEntries];
  std::vector<std::string_view> strings_;
  std::vector<std::string> decimals_;
  std::vector<Half> halves_;
};

}  // namespace

std::vector<StoredPage> ListPages(const ByteReader& file,
                                  const StoredColumn& column,
                                  const StoredChunk& chunk) {
  const auto input = std::make_shared<ChunkInput>(file, chunk, chunk.offset);
  const parquet::ColumnDescriptor descriptor = Descriptor(column);
  const auto reader = OpenPages(input, descriptor, chunk, chunk.entries);
  std::vector<StoredPage> pages;
  int64_t entries = 0;
  reader->set_data_page_filter([&](const parquet::DataPageStats& page) {
    pages.push_back({.offset = input->header_offset(), .first_entry = entries});
    entries += page.num_values;
    input->PassOverPage();
    return true;
  });
  while (reader->NextPage() != nullptr) {
  }
  if (entries != chunk.entries)
    throw std::runtime_error("its pages hold " + std::to_string(entries) +
                             " values, and the footer says " +
                             std::to_string(chunk.entries));
  return pages;
}

std::unique_ptr<ChunkDecoder> OpenChunk(const ByteReader& file,
                                        const StoredColumn& column,
                                        const StoredChunk& chunk,
                                        const StoredPage& start) {
  const auto open = [&]<typename Physical>() -> std::unique_ptr<ChunkDecoder> {
    return std::make_unique<TypedDecoder<Physical>>(file, column, chunk, start);
  };
  switch (column.physical_type) {
    case parquet::Type::BOOLEAN:
      return open.operator()<parquet::BooleanType>();
    case parquet::Type::INT32:
      return open.operator()<parquet::Int32Type>();
    case parquet::Type::INT64:
      return open.operator()<parquet::Int64Type>();
    case parquet::Type::FLOAT:
      return open.operator()<parquet::FloatType>();
    case parquet::Type::DOUBLE:
      return open.operator()<parquet::DoubleType>();
    case parquet::Type::BYTE_ARRAY:
      return open.operator()<parquet::ByteArrayType>();
    case parquet::Type::FIXED_LEN_BYTE_ARRAY:
      return open.operator()<parquet::FLBAType>();
    default:
      throw std::invalid_argument("a column has an unsupported type");
  }
}

}  // namespace troupe::arrow_codec
