// The edge of the module that holds Apache Arrow, as both sides see it.
//
// The module codes and decodes, and decides nothing: it opens no file, and
// knows no rule of Troupe's. Only the standard library's types cross this edge,
// and no exception does. Raise kArrowModuleVersion with any change here.
#ifndef TROUPE_RUNTIME_DATA_PARQUET_ARROW_MODULE_H_
#define TROUPE_RUNTIME_DATA_PARQUET_ARROW_MODULE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/core/dtype.h"

namespace troupe {

inline constexpr int kArrowModuleVersion = 1;

// Arrow's words for what went wrong, or nothing.
using ArrowFailure = std::optional<std::string>;

// Fills `target` with `size` bytes of a file, or returns false.
using ByteReader =
    std::function<bool(int64_t offset, int64_t size, char* target)>;
using ByteWriter = std::function<bool(std::string_view bytes)>;

// One of a file's top-level columns.
struct StoredColumn {
  std::string name;
  std::string type;  // For people: "list<element: float>".
  // What its values are decoded as; kInvalid if they cannot be. Narrow
  // integers are widened to int32, and decimals are printed, to lose nothing.
  DType dtype = DType::kInvalid;
  std::optional<int> decimal_scale;
  int depth = 0;  // How many lists its values lie in.

  // These mean something only to the module.
  int physical_type = 0;
  int value_bytes = 0;
  int defined_level = 0;
};

// A column's part of a row group. It is a run of entries, of which each is a
// value, a null or an empty list.
struct StoredChunk {
  int64_t offset = 0;
  int64_t bytes = 0;
  int64_t entries = 0;
  int64_t plain_bytes = 0;  // Without compression.
  int codec = 0;
  bool is_always_compressed = false;
};

struct StoredGroup {
  int64_t rows = 0;
  std::vector<StoredChunk> chunks;  // Empty for a column that has no dtype.
};

struct ParquetFooter {
  std::vector<StoredColumn> columns;
  std::vector<StoredGroup> groups;
};

// Where decoding can start within a chunk.
struct StoredPage {
  int64_t offset = 0;
  int64_t first_entry = 0;
};

// Valid until the decoder's next call.
struct DecodedEntries {
  int64_t count = 0;
  int64_t leading_values = 0;    // Those before the first null or empty list.
  const void* values = nullptr;  // Strings are std::string_views.
  // For each entry, the outermost list in which it starts a new element,
  // counted from 1, or 0 if it starts a row. Null unless there are lists.
  const int16_t* repeats = nullptr;
};

class ChunkDecoder {
 public:
  virtual ~ChunkDecoder() = default;

  // Decodes at least one entry unless the chunk has ended, and at most `most`.
  virtual ArrowFailure Next(int64_t most, DecodedEntries& entries) = 0;
  virtual ArrowFailure Skip(int64_t count) = 0;

  // About how much memory it has, for one page and the dictionary.
  virtual int64_t held_bytes() const = 0;
};

struct EncodedColumn {
  std::string name;
  DType dtype = DType::kInvalid;
  std::vector<int64_t> row_shape;  // Each dimension is positive.
};

// A column's elements for one row group, row-major.
struct GroupElements {
  std::string bytes;
  // For strings, where each starts in `bytes` and where the last one ends.
  std::vector<int64_t> offsets = {0};
};

class FileEncoder {
 public:
  virtual ~FileEncoder() = default;

  virtual ArrowFailure AddGroup(int64_t rows,
                                const std::vector<GroupElements>& columns) = 0;
  virtual ArrowFailure Finish() = 0;
};

// Holds no state and starts no threads. Each object that it makes is for one
// thread at a time.
class ArrowModule {
 public:
  virtual ArrowFailure ReadFooter(const ByteReader& file, int64_t size,
                                  ParquetFooter& footer) const = 0;

  // Reads only the pages' headers and the dictionary.
  virtual ArrowFailure ListPages(const ByteReader& file,
                                 const StoredColumn& column,
                                 const StoredChunk& chunk,
                                 std::vector<StoredPage>& pages) const = 0;

  // `start` is one of the chunk's pages, or the chunk's own offset. The decoder
  // keeps a copy of `file`.
  virtual ArrowFailure OpenChunk(
      const ByteReader& file, const StoredColumn& column,
      const StoredChunk& chunk, const StoredPage& start,
      std::unique_ptr<ChunkDecoder>& decoder) const = 0;

  // Takes strings, booleans, integers, and floats other than bfloat16.
  virtual ArrowFailure CreateFile(
      const std::vector<EncodedColumn>& columns, ByteWriter file,
      std::unique_ptr<FileEncoder>& encoder) const = 0;

 protected:
  ~ArrowModule() = default;
};

// The module's only symbol. Null if it has another version.
extern "C" const ArrowModule* TroupeArrowModule(int version);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_PARQUET_ARROW_MODULE_H_
