#ifndef TROUPE_RUNTIME_IO_TENSOR_SOURCE_H_
#define TROUPE_RUNTIME_IO_TENSOR_SOURCE_H_

#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"
#include "runtime/device/allocator.h"
#include "runtime/device/files/file_range.h"

namespace troupe {

// A tensor that may be in a file or on a worker, and is read a range at a time.
// It gives the same elements however often it is read, and keeps alive whatever
// holds them. Copies share a reader, so only one thread at a time may use them.
struct TensorSource {
  // About how much is moved at a time.
  static constexpr int64_t kPieceBytes = int64_t{1} << 20;

  // `tensor` must not change while the source lasts.
  static TensorSource Of(const Tensor& tensor);

  // `bytes` are the elements of a plain type, as they are in memory.
  static TensorSource InFile(const FileRange& bytes, DType dtype,
                             const Shape& shape);

  int64_t size() const { return NumElements(shape); }

  // How many elements make a piece. For strings it goes by their mean length.
  int64_t piece_size() const;

  // Calls `use` on each piece in turn, until one fails.
  absl::Status ForEachPiece(
      absl::FunctionRef<absl::Status(const Tensor& piece)> use) const;

  // A copy of the whole, from `allocator` or else the heap.
  absl::StatusOr<Tensor> ReadAll(Allocator* allocator = nullptr) const;

  DType dtype = DType::kInvalid;
  Shape shape;
  int64_t bytes = 0;  // In memory, with the characters of strings.
  // The elements [begin, end) in row-major order, as a vector. It may be a view
  // that is not aligned, so copy its bytes and never write to it.
  std::function<absl::StatusOr<Tensor>(int64_t begin, int64_t end)> read;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_TENSOR_SOURCE_H_
