#include "runtime/io/tensor_source.h"

#include <algorithm>

#include "runtime/core/status.h"
#include "runtime/device/string_memory.h"

namespace troupe {

TensorSource TensorSource::Of(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(), BytesWithCharacters(tensor),
          [tensor](int64_t begin, int64_t end) -> absl::StatusOr<Tensor> {
            TROUPE_ASSIGN_OR_RETURN(const Tensor flat,
                                    tensor.Reshaped({tensor.size()}));
            return flat.Rows(begin, end);
          }};
}

TensorSource TensorSource::InFile(const FileRange& bytes, DType dtype,
                                  const Shape& shape) {
  return {dtype, shape, bytes.size(),
          [bytes, dtype](int64_t begin, int64_t end) -> absl::StatusOr<Tensor> {
            const auto size = static_cast<int64_t>(ElementSize(dtype));
            TROUPE_ASSIGN_OR_RETURN(
                const Tensor piece,
                bytes.Part(begin * size, end * size).Read());
            return piece.Reinterpreted(dtype, {end - begin});
          }};
}

int64_t TensorSource::piece_size() const {
  const int64_t each = bytes / std::max<int64_t>(size(), 1);
  return std::max<int64_t>(kPieceBytes / std::max<int64_t>(each, 1), 1);
}

absl::Status TensorSource::ForEachPiece(
    absl::FunctionRef<absl::Status(const Tensor&)> use) const {
  const int64_t count = size();
  const int64_t step = piece_size();
  for (int64_t begin = 0; begin < count; begin += step) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor piece,
                            read(begin, std::min(begin + step, count)));
    TROUPE_RETURN_IF_ERROR(use(piece));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> TensorSource::ReadAll(Allocator* allocator) const {
  TROUPE_ASSIGN_OR_RETURN(Tensor whole, allocator != nullptr
                                            ? allocator->Allocate(dtype, shape)
                                            : Tensor::Allocate(dtype, shape));
  int64_t filled = 0;
  TROUPE_RETURN_IF_ERROR(ForEachPiece([&](const Tensor& piece) {
    filled += piece.size();
    return CopyRange(piece, 0, whole, filled - piece.size(), piece.size());
  }));
  return whole;
}

}  // namespace troupe
