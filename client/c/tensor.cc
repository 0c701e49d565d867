#include "client/c/tensor.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>

#include "runtime/core/block.h"
#include "runtime/graph/codec/tensor_proto.h"

namespace troupe::c {
namespace {

static_assert(sizeof(TF_TString) == 24);

// The bytes that a tensor's elements take in C, or -1 if the caller cannot make
// such a tensor.
int64_t BytesInC(DType dtype, const int64_t* dims, int rank) {
  const int64_t count = NumElements(Array(dims, rank));
  const int64_t bytes = rank < 0 ? -1 : TensorBytes(dtype, rank, count);
  if (bytes < 0 || IsPlain(dtype)) return bytes;
  return dtype == DType::kString ? count * int64_t{sizeof(TF_TString)} : -1;
}

// Gives a type and a shape, which must fit them, to untyped bytes.
TF_Tensor Typed(const Tensor& bytes, DType dtype,
                absl::Span<const int64_t> shape) {
  if (dtype == DType::kString)
    return {bytes, Shape(shape.begin(), shape.end())};
  return {bytes.Reinterpreted(dtype, shape)};
}

absl::StatusOr<TF_Tensor*> StringsToC(const Tensor& tensor) {
  auto* strings = new TF_TString[tensor.size()]();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const std::string& text = tensor.data<std::string>()[i];
    TF_TString_Copy(&strings[i], text.data(), text.size());
  }
  const auto release = [strings, count = tensor.size()] {
    std::for_each_n(strings, count,
                    [](TF_TString& text) { TF_TString_Dealloc(&text); });
    delete[] strings;
  };
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor bytes,
      Tensor::Borrow(DType::kUint8,
                     {tensor.size() * int64_t{sizeof(TF_TString)}}, strings,
                     release));
  return new TF_Tensor(Typed(bytes, DType::kString, tensor.shape()));
}

absl::Status Bitcast(const TF_Tensor& from, DType dtype, const int64_t* dims,
                     int rank, TF_Tensor& to) {
  if (from.string_shape || !IsPlain(from.elements.dtype()) || !IsPlain(dtype) ||
      BytesInC(dtype, dims, rank) !=
          static_cast<int64_t>(from.elements.bytes())) {
    return InvalidArgument("cannot view a tensor of ", from.elements.bytes(),
                           " bytes as ", dtype, " of shape ",
                           Array(dims, rank));
  }
  to = Typed(from.elements, dtype, Array(dims, rank));
  return absl::OkStatus();
}

absl::Status AssignFromProto(const TF_Buffer* from, TF_Tensor& to) {
  pb::TensorProto proto;
  TROUPE_RETURN_IF_ERROR(Parse(from, "TensorProto", proto));
  TROUPE_ASSIGN_OR_RETURN(Tensor decoded, DecodeTensor(proto));
  TROUPE_ASSIGN_OR_RETURN(TF_Tensor * made, ToC(std::move(decoded)));
  to = std::move(*std::unique_ptr<TF_Tensor>(made));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tensor> FromC(const TF_Tensor* tensor) {
  if (tensor == nullptr) return InvalidArgument("a tensor is null");
  if (!tensor->string_shape) return tensor->elements;
  TROUPE_ASSIGN_OR_RETURN(
      Tensor strings, Tensor::Allocate(DType::kString, *tensor->string_shape));
  const auto* next = tensor->elements.data<TF_TString>();
  for (std::string& text : strings.flat<std::string>()) {
    text.assign(TF_TString_GetDataPointer(next), TF_TString_GetSize(next));
    ++next;
  }
  return strings;
}

absl::StatusOr<Tensor> CopyFromC(const TF_Tensor* tensor) {
  TROUPE_ASSIGN_OR_RETURN(Tensor value, FromC(tensor));
  return value.IsSoleOwner() ? value : value.Clone();
}

absl::StatusOr<TF_Tensor*> ViewToC(Tensor tensor) {
  if (tensor.dtype() == DType::kString) return StringsToC(tensor);
  return new TF_Tensor{std::move(tensor)};
}

absl::StatusOr<TF_Tensor*> ToC(Tensor tensor) {
  if (IsPlain(tensor.dtype()) && !tensor.IsSoleOwner()) {
    TROUPE_ASSIGN_OR_RETURN(tensor, tensor.Clone());
  }
  return ViewToC(std::move(tensor));
}

absl::Status AllToC(absl::Span<Tensor> tensors, TF_Tensor** results) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const absl::StatusOr<TF_Tensor*> result = ToC(std::move(tensors[i]));
    if (!result.ok()) {
      while (i > 0) delete std::exchange(results[--i], nullptr);
      return result.status();
    }
    results[i] = *result;
  }
  return absl::OkStatus();
}

PartialShape ShapeFromC(const int64_t* dims, int rank) {
  if (rank < 0) return {};
  Shape shape(dims, dims + rank);
  for (int64_t& dim : shape) dim = std::max(dim, PartialShape::kUnknownDim);
  return PartialShape(std::move(shape));
}

absl::Status CopyShapeOut(const PartialShape& shape, int64_t* dims, int rank) {
  if (shape.rank() != rank)
    return InvalidArgument("the shape is ", shape, ", so num_dims must be ",
                           shape.rank(), ", not ", rank);
  CopyOut(shape.dims(), dims, rank);
  return absl::OkStatus();
}

extern "C" {

size_t TF_DataTypeSize(TF_DataType type) {
  const auto dtype = static_cast<DType>(type);
  return IsPlain(dtype) ? ElementSize(dtype) : 0;
}

TF_Tensor* TF_AllocateTensor(TF_DataType type, const int64_t* dims,
                             int num_dims, size_t length) {
  const auto dtype = static_cast<DType>(type);
  const int64_t size = BytesInC(dtype, dims, num_dims);
  if (size < 0 || (IsPlain(dtype) && length < static_cast<size_t>(size)))
    return nullptr;
  // The caller may write to all that it asked for.
  const int64_t capacity = TensorBytes(
      DType::kUint8, 1, static_cast<int64_t>(std::max<size_t>(size, length)));
  Block* block = capacity < 0 ? nullptr : Block::New(capacity);
  if (block == nullptr) return nullptr;
  block->ConstructElements(DType::kUint8, size);
  // No variable may keep what the caller can overwrite.
  block->borrowed = true;
  if (dtype == DType::kString) std::memset(block->data(), 0, size);
  Tensor bytes;
  bytes.Adopt(block, block->data(), DType::kUint8, {size}, size);
  return new TF_Tensor(Typed(bytes, dtype, Array(dims, num_dims)));
}

TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims, int num_dims,
                        void* data, size_t length,
                        void (*deallocator)(void* data, size_t length,
                                            void* argument),
                        void* deallocator_argument) {
  const auto dtype = static_cast<DType>(type);
  const int64_t size = BytesInC(dtype, dims, num_dims);
  const bool fits = size >= 0 && length >= static_cast<size_t>(size);
  // However this ends, the last copy of `bytes` gives the memory back.
  const Tensor bytes =
      *Tensor::Borrow(DType::kUint8, {fits ? size : 0}, data, [=] {
        if (deallocator != nullptr)
          deallocator(data, length, deallocator_argument);
      });
  if (!fits) return nullptr;
  const size_t alignment = std::min(ElementSize(dtype), alignof(double));
  if (dtype == DType::kString ||
      reinterpret_cast<uintptr_t>(data) % alignment == 0)
    return new TF_Tensor(Typed(bytes, dtype, Array(dims, num_dims)));
  TF_Tensor* copy = TF_AllocateTensor(type, dims, num_dims, size);
  if (copy != nullptr) std::memcpy(copy->elements.raw(), data, size);
  return copy;
}

void TF_DeleteTensor(TF_Tensor* tensor) { delete tensor; }

TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor) {
  return tensor->elements.IsSoleOwner() ? tensor : nullptr;
}

TF_DataType TF_TensorType(const TF_Tensor* tensor) {
  return tensor->string_shape
             ? TF_STRING
             : static_cast<TF_DataType>(tensor->elements.dtype());
}

int TF_NumDims(const TF_Tensor* tensor) {
  return static_cast<int>(tensor->shape().size());
}

int64_t TF_Dim(const TF_Tensor* tensor, int axis) {
  return axis >= 0 && axis < TF_NumDims(tensor) ? tensor->shape()[axis] : -1;
}

int64_t TF_TensorElementCount(const TF_Tensor* tensor) {
  return NumElements(tensor->shape());
}

size_t TF_TensorByteSize(const TF_Tensor* tensor) {
  return tensor->elements.bytes();
}

void* TF_TensorData(const TF_Tensor* tensor) {
  return const_cast<char*>(tensor->elements.raw());
}

void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int num_dims) {
  if (num_dims > kMaxRank ||
      NumElements(Array(dims, num_dims)) != TF_TensorElementCount(tensor))
    return;
  *tensor = Typed(tensor->elements, static_cast<DType>(TF_TensorType(tensor)),
                  Array(dims, num_dims));
}

void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType type,
                          TF_Tensor* to, const int64_t* dims, int num_dims,
                          TF_Status* status) {
  Report(Bitcast(*from, static_cast<DType>(type), dims, num_dims, *to), status);
}

void TF_TensorFromProto(const TF_Buffer* from, TF_Tensor* to,
                        TF_Status* status) {
  Report(AssignFromProto(from, *to), status);
}

size_t TF_TensorDefaultAlignment() { return kBufferAlignment; }

bool TF_TensorIsAligned(const TF_Tensor* tensor) {
  return reinterpret_cast<uintptr_t>(tensor->elements.raw()) %
             kBufferAlignment ==
         0;
}

void TF_StringInit(TF_TString* text) { TF_TString_Init(text); }

void TF_StringDealloc(TF_TString* text) { TF_TString_Dealloc(text); }

void TF_StringCopy(TF_TString* text, const char* bytes, size_t size) {
  TF_TString_Copy(text, bytes, size);
}

void TF_StringAssignView(TF_TString* text, const char* bytes, size_t size) {
  TF_TString_AssignView(text, bytes, size);
}

const char* TF_StringGetDataPointer(const TF_TString* text) {
  return TF_TString_GetDataPointer(text);
}

TF_TString_Type TF_StringGetType(const TF_TString* text) {
  return TF_TString_GetType(text);
}

size_t TF_StringGetSize(const TF_TString* text) {
  return TF_TString_GetSize(text);
}

size_t TF_StringGetCapacity(const TF_TString* text) {
  return TF_TString_GetCapacity(text);
}

}  // extern "C"
}  // namespace troupe::c
