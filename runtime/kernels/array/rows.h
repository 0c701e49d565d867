// Moving rows by number. Here a tensor of any shape is seen as a flat list of
// rows, each of `row_size` elements.
#ifndef TROUPE_RUNTIME_KERNELS_ARRAY_ROWS_H_
#define TROUPE_RUNTIME_KERNELS_ARRAY_ROWS_H_

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string>
#include <type_traits>

#include "runtime/device/kernel.h"
#include "runtime/device/string_memory.h"

namespace troupe {

// Stands in a list of row numbers for a row that is to be left out.
inline constexpr int64_t kNoRow = -1;

// What to do about an N-d index that is out of range.
enum class BadIndices {
  kFail,
  kIgnore,  // A gather yields zeros, and a scatter skips the update.
};

enum class ScatterMode { kUpdate, kAdd, kSub, kMin, kMax, kMul, kDiv };

// Copies rows between two tensors of one type other than strings. It checks
// nothing.
class RowCopier {
 public:
  RowCopier(const Tensor& from, Tensor& to, int64_t row_size)
      : from_(from.raw()),
        to_(to.raw()),
        dtype_(to.dtype()),
        row_size_(row_size),
        row_bytes_(row_size * ElementSize(dtype_)) {}

  void operator()(int64_t from_row, int64_t to_row) const {
    const char* from = from_ + from_row * row_bytes_;
    char* to = to_ + to_row * row_bytes_;
    if (row_bytes_ == 4) {  // No variant or resource is so small.
      std::memcpy(to, from, 4);
    } else if (row_bytes_ == 8) {
      std::memcpy(to, from, 8);
    } else {
      CopyElements(dtype_, from, to, row_size_);
    }
  }

  // The cycles that a row takes, for CpuDevice::ParallelFor.
  int64_t cost() const { return static_cast<int64_t>(4 + row_bytes_ / 8); }

 private:
  const char* from_;
  char* to_;
  DType dtype_;
  int64_t row_size_;
  size_t row_bytes_;
};

// Copies rows between two tensors of any one type. `each(copy)` calls
// `copy(from_row, to_row)` for each row. For strings it is called twice, as in
// SetStrings, and only they can fail.
template <typename Each>
absl::Status CopyRows(const Tensor& from, Tensor& to, int64_t row_size,
                      const Each& each) {
  if (to.dtype() != DType::kString) [[likely]] {
    each(RowCopier(from, to, row_size));
    return absl::OkStatus();
  }
  return SetStrings(to, [&](StringSetter set) {
    each([&](int64_t from_row, int64_t to_row) {
      const std::string* row = from.data<std::string>() + from_row * row_size;
      for (int64_t i = 0; i < row_size; ++i)
        set(to_row * row_size + i, {row[i]});
    });
  });
}

// The same on the device's threads: `each(copy, begin, end)` copies that part
// of `count` rows.
template <typename Each>
absl::Status CopyRowsInParallel(const CpuDevice& device, const Tensor& from,
                                Tensor& to, int64_t row_size, int64_t count,
                                const Each& each) {
  return CopyRows(from, to, row_size, [&]<typename Copy>(const Copy& copy) {
    if constexpr (std::is_same_v<Copy, RowCopier>) {
      device.ParallelFor(count, copy.cost(), [&](int64_t begin, int64_t end) {
        each(copy, begin, end);
      });
    } else {
      each(copy, 0, count);
    }
  });
}

// The sum of sizes, or -1, which no shape accepts, if one is negative or the
// sum overflows.
int64_t SizeSum(std::initializer_list<int64_t> sizes);

// Dimensions [begin, end) of `shape`, added to the end of `to`.
void AppendDims(const Shape& shape, int begin, int end, Shape& to);

// A tensor of any integer type as int64.
absl::StatusOr<Tensor> AsIndices(const KernelContext& context,
                                 const Tensor& tensor);

// A scratch vector of int64 with `count` elements, all `value`.
absl::StatusOr<Tensor> IndexVector(const KernelContext& context, int64_t count,
                                   int64_t value = 0);

// Checks that all of `indices` are in [0, limit).
absl::Status CheckIndices(absl::Span<const int64_t> indices, int64_t limit,
                          absl::string_view what);

// The row-major positions in `dims`, a valid shape, of the `count` N-d indices
// that `indices` holds one after another. One that is ignored is kNoRow.
absl::StatusOr<Tensor> FlatIndices(const KernelContext& context,
                                   const Tensor& indices, int64_t count,
                                   absl::Span<const int64_t> dims,
                                   BadIndices bad_indices = BadIndices::kFail);

// A ragged tensor's row splits as int64, checked to rise from zero to at most
// `limit`.
absl::StatusOr<Tensor> ReadRowSplits(const KernelContext& context,
                                     const Tensor& splits, int64_t limit);

// Sets an output of `shape` to the given rows of `from`, with zeros for kNoRow.
// The output's size gives the size of a row.
absl::Status SetOutputToRows(KernelContext& context, int index,
                             absl::Span<const int64_t> shape,
                             const Tensor& from,
                             absl::Span<const int64_t> rows);

// Combines row i of `updates` into row rows[i] of `target`, in order of i. The
// size of `updates` gives the size of a row.
absl::Status ScatterRows(const KernelContext& context, ScatterMode mode,
                         const Tensor& updates, absl::Span<const int64_t> rows,
                         Tensor& target);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_ARRAY_ROWS_H_
