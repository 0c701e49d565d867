#include "runtime/core/tensor.h"

#include <algorithm>
#include <cstring>

#include "runtime/core/block.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

struct BorrowedBuffer : Buffer {
  std::function<void()> give_back;
};

template <typename T>
void CopyObjects(const void* from, void* to, int64_t count) {
  std::copy_n(static_cast<const T*>(from), count, static_cast<T*>(to));
}

}  // namespace

absl::StatusOr<Tensor> Tensor::Allocate(DType dtype,
                                        absl::Span<const int64_t> shape) {
  const int64_t count = NumElements(shape);
  const int64_t bytes = TensorBytes(dtype, shape.size(), count);
  if (bytes < 0) return WhyNoTensor(dtype, shape);
  Block* block = Block::New(bytes);
  if (block == nullptr)
    return ResourceExhausted("out of memory for a ", dtype, " tensor of shape ",
                             shape);
  block->ConstructElements(dtype, count);
  Tensor tensor;
  tensor.Adopt(block, block->data(), dtype, shape, count);
  return tensor;
}

absl::StatusOr<Tensor> Tensor::Borrow(DType dtype,
                                      absl::Span<const int64_t> shape,
                                      const void* data,
                                      std::function<void()> release) {
  const int64_t count = NumElements(shape);
  if (TensorBytes(dtype, shape.size(), count) < 0)
    return WhyNoTensor(dtype, shape);
  if (!IsPlain(dtype))
    return InvalidArgument("elements of type ", dtype,
                           " cannot be borrowed; copy them");
  auto* buffer = new BorrowedBuffer;
  buffer->borrowed = true;
  buffer->give_back = std::move(release);
  buffer->release = [](Buffer* released) {
    std::unique_ptr<BorrowedBuffer> owner(
        static_cast<BorrowedBuffer*>(released));
    if (owner->give_back) owner->give_back();
  };
  Tensor tensor;
  tensor.Adopt(buffer, const_cast<void*>(data), dtype, shape, count);
  return tensor;
}

absl::StatusOr<Tensor> Tensor::Clone() const {
  TROUPE_ASSIGN_OR_RETURN(Tensor copy, Allocate(dtype_, shape_));
  CopyElements(dtype_, data_, copy.data_, size_);
  return copy;
}

absl::Status Tensor::Reshape(absl::Span<const int64_t> shape) {
  if (NumElements(shape) != size_ || shape.size() > kMaxRank) {
    return InvalidArgument("cannot reshape ", shape_, " (", size_,
                           " elements) to ", shape);
  }
  SetShape(shape);
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Tensor::Reshaped(absl::Span<const int64_t> shape) const {
  Tensor reshaped = *this;
  TROUPE_RETURN_IF_ERROR(reshaped.Reshape(shape));
  return reshaped;
}

Tensor Tensor::Reinterpreted(DType dtype,
                             absl::Span<const int64_t> shape) const {
  Tensor view = *this;
  view.dtype_ = dtype;
  view.size_ = NumElements(shape);
  view.SetShape(shape);
  return view;
}

Tensor Tensor::Rows(int64_t begin, int64_t end) const {
  const int64_t row_size = NumElements(absl::MakeConstSpan(shape_).subspan(1));
  Tensor view = *this;
  view.shape_[0] = end - begin;
  view.size_ = (end - begin) * row_size;
  view.data_ = view.raw() + begin * row_size * ElementSize(dtype_);
  return view;
}

void Tensor::SetShapeOfNewRank(absl::Span<const int64_t> shape) {
  shape_ = Shape(shape.begin(), shape.end());  // `shape` may be part of it.
}

void CopyElements(DType dtype, const void* from, void* to, int64_t count) {
  if (count == 0) return;
  if (IsPlain(dtype)) {
    std::memcpy(to, from, count * ElementSize(dtype));
  } else if (dtype == DType::kString) {
    CopyObjects<std::string>(from, to, count);
  } else if (dtype == DType::kResource) {
    CopyObjects<ResourcePtr>(from, to, count);
  } else {
    CopyObjects<VariantPtr>(from, to, count);
  }
}

void SetZero(Tensor& tensor) {
  if (tensor.size() == 0) return;
  if (IsPlain(tensor.dtype())) {
    std::memset(tensor.raw(), 0, tensor.bytes());
  } else if (tensor.dtype() == DType::kString) {
    for (std::string& text : tensor.flat<std::string>()) text.clear();
  } else if (tensor.dtype() == DType::kResource) {
    for (ResourcePtr& resource : tensor.flat<ResourcePtr>()) resource.reset();
  } else {
    for (VariantPtr& variant : tensor.flat<VariantPtr>()) variant.reset();
  }
}

}  // namespace troupe
