#ifndef TROUPE_RUNTIME_CORE_TENSOR_H_
#define TROUPE_RUNTIME_CORE_TENSOR_H_

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/core/buffer.h"
#include "runtime/core/dtype.h"
#include "runtime/core/shape.h"

namespace troupe {

// A dense row-major array. Copies share their elements, so write only to a
// tensor that you have just made or that IsSoleOwner(). A default or moved-from
// tensor has no value, which is not the same as having no elements.
class Tensor {
 public:
  Tensor() = default;
  Tensor(const Tensor& other)
      : buffer_(other.buffer_),
        data_(other.data_),
        size_(other.size_),
        dtype_(other.dtype_),
        shape_(other.shape_) {
    if (buffer_ != nullptr) buffer_->Ref();
  }
  Tensor(Tensor&& other) noexcept
      : buffer_(std::exchange(other.buffer_, nullptr)),
        data_(other.data_),
        size_(other.size_),
        dtype_(other.dtype_),
        shape_(std::move(other.shape_)) {}
  Tensor& operator=(const Tensor& other) {
    if (this == &other) return *this;
    if (other.buffer_ != nullptr) other.buffer_->Ref();
    Adopt(other.buffer_, other.data_, other.dtype_, other.shape_, other.size_);
    return *this;
  }
  Tensor& operator=(Tensor&& other) noexcept {
    Adopt(std::exchange(other.buffer_, nullptr), other.data_, other.dtype_,
          other.shape_, other.size_);
    return *this;
  }
  ~Tensor() { Reset(); }

  // On the heap, outside any device's pool and limit. Plain elements are left
  // uninitialised. Kernels allocate through their context instead.
  static absl::StatusOr<Tensor> Allocate(DType dtype,
                                         absl::Span<const int64_t> shape);

  // A view of the caller's plain elements, which Troupe never writes to unless
  // it is given as a run's output buffer. `release`, if any, is called when the
  // last copy goes; without one, keep the memory until then.
  static absl::StatusOr<Tensor> Borrow(DType dtype,
                                       absl::Span<const int64_t> shape,
                                       const void* data,
                                       std::function<void()> release = nullptr);

  template <typename T>
  static Tensor Scalar(T value) {
    Tensor tensor = Allocate(kDTypeOf<T>, {}).value();
    *tensor.data<T>() = std::move(value);
    return tensor;
  }
  template <typename T>
  static Tensor Vector(const std::vector<T>& values) {
    Tensor tensor =
        Allocate(kDTypeOf<T>, {static_cast<int64_t>(values.size())}).value();
    std::copy(values.begin(), values.end(), tensor.data<T>());
    return tensor;
  }
  template <typename T>
  static absl::StatusOr<Tensor> FromValues(absl::Span<const int64_t> shape,
                                           const std::vector<T>& values) {
    return Vector(values).Reshaped(shape);
  }

  bool has_value() const { return buffer_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t dim(int axis) const { return shape_[axis]; }
  int64_t size() const { return size_; }  // In elements.
  size_t bytes() const { return size_ * ElementSize(dtype_); }

  // T must be the element type, or a plain type of its size.
  template <typename T>
  T* data() {
    return static_cast<T*>(data_);
  }
  template <typename T>
  const T* data() const {
    return static_cast<const T*>(data_);
  }
  template <typename T>
  absl::Span<T> flat() {
    return absl::MakeSpan(data<T>(), static_cast<size_t>(size_));
  }
  template <typename T>
  absl::Span<const T> flat() const {
    return absl::MakeSpan(data<T>(), static_cast<size_t>(size_));
  }
  // The first element, which must exist.
  template <typename T>
  const T& scalar() const {
    return *data<T>();
  }
  char* raw() { return static_cast<char*>(data_); }
  const char* raw() const { return static_cast<const char*>(data_); }

  // A copy of the elements, in memory as Allocate gives it.
  absl::StatusOr<Tensor> Clone() const;

  // The same elements in another shape of equal size.
  absl::StatusOr<Tensor> Reshaped(absl::Span<const int64_t> shape) const;
  absl::Status Reshape(absl::Span<const int64_t> shape);

  // The same bytes as another plain type; the caller makes the sizes agree.
  Tensor Reinterpreted(DType dtype, absl::Span<const int64_t> shape) const;

  // A view of rows [begin, end) of the first axis, which must be in range. A
  // view is aligned only as its element type is.
  Tensor Rows(int64_t begin, int64_t end) const;

  // True if nobody else can see the elements, so that they may be overwritten.
  bool IsSoleOwner() const {
    return !buffer_->borrowed && buffer_->HasOneOwner();
  }
  // True if the elements may change under their holder; see Buffer.
  bool IsVolatile() const { return buffer_->aliased || buffer_->borrowed; }
  // True if the elements must be copied to the host before they are read.
  bool IsOnDevice() const { return has_value() && buffer_->is_on_device; }
  bool IsAliased() const { return buffer_->aliased; }
  void MarkAliased() { buffer_->aliased = true; }

  void Reset() {
    if (buffer_ != nullptr) std::exchange(buffer_, nullptr)->Unref();
  }

  Buffer* buffer() const { return buffer_; }  // For allocators.

  // Takes over one reference to `buffer`. For allocators.
  void Adopt(Buffer* buffer, void* data, DType dtype,
             absl::Span<const int64_t> shape, int64_t size) {
    Buffer* old = std::exchange(buffer_, buffer);
    data_ = data;
    size_ = size;
    dtype_ = dtype;
    SetShape(shape);
    if (old != nullptr) old->Unref();
  }

 private:
  void SetShape(absl::Span<const int64_t> shape) {
    // An executor's slot sees the same rank on every step.
    if (shape.size() != shape_.size()) [[unlikely]]
      return SetShapeOfNewRank(shape);
    int64_t* dims = shape_.data();
    for (int64_t dim : shape) *dims++ = dim;
  }
  void SetShapeOfNewRank(absl::Span<const int64_t> shape);

  Buffer* buffer_ = nullptr;
  void* data_ = nullptr;
  int64_t size_ = 0;
  DType dtype_ = DType::kInvalid;
  Shape shape_;
};

// Assigns `count` elements of any type. The ranges must not overlap.
void CopyElements(DType dtype, const void* from, void* to, int64_t count);

// Sets every element to zero, false, the empty string or null.
void SetZero(Tensor& tensor);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_TENSOR_H_
