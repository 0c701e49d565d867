// What a format of tables, such as CSV or Parquet, gives to the source that
// reads them. That source joins shards, matches column names, converts numbers
// and reports missing cells, in the same way for every format.
#ifndef TROUPE_RUNTIME_DATA_TABLE_TABLE_FILE_H_
#define TROUPE_RUNTIME_DATA_TABLE_TABLE_FILE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/tensor.h"

namespace troupe {

// One open file. Thread-safe. Its errors do not name the file: the caller does.
class TableFile {
 public:
  // A column, by its place in columns(), and the type that a model wants of it.
  struct Request {
    int column = 0;
    DType dtype = DType::kInvalid;
  };

  // A column's part of a range of rows.
  struct Cells {
    // Of shape [rows, width]. They are strings if strings were asked for, and
    // otherwise of whichever real type or bool suits the format.
    Tensor values;
    // The first row, counted from the start of the range, that lacks a value.
    // If there is one, `values` is not used.
    int64_t first_missing = -1;
  };

  virtual ~TableFile() = default;

  // As the file spells them. They need not be distinct.
  virtual const std::vector<std::string>& columns() const = 0;
  virtual int64_t rows() const = 0;

  // About how many rows must be decoded to reach any one of them.
  virtual int64_t block_rows() const = 0;

  // The type in which the file has the column's values, if it has types.
  virtual DType TypeOf(int /*column*/) const { return DType::kString; }

  // That of each of the column's cells: a scalar's, unless they are lists. Its
  // size is the column's width. An error if it cannot be read as that type.
  virtual absl::StatusOr<Shape> CellShape(const Request& request) const = 0;

  // About how many bytes the whole column has when it is read as strings.
  virtual int64_t TextBytes(int column) const = 0;

  // Rows [begin, end) of each request; a column may be asked for twice. Ranges
  // hold a few megabytes at most. An unshuffled job asks for them in order,
  // and a shuffled one goes back and forth among some dozens of places, so
  // neither the time nor the memory of a call may grow with the file.
  virtual absl::StatusOr<std::vector<Cells>> Read(
      int64_t begin, int64_t end, absl::Span<const Request> requests,
      const StopSignal& stop) const = 0;

  // The number by which a user finds `row` in the file, for an error.
  virtual int64_t RowNumber(int64_t row) const { return row + 1; }
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_TABLE_TABLE_FILE_H_
