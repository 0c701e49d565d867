// Ops that pack a sparse tensor so that it can be batched like a dense one: as
// three strings, as three variants, or as its number in a store of the device.
#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/core/variant.h"
#include "runtime/device/resource.h"
#include "runtime/device/string_memory.h"
#include "runtime/io/protos/tensor_bytes.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/composite/composite_kernels.h"
#include "runtime/kernels/composite/sparse_tensor.h"
#include "runtime/kernels/state/handle.h"
#include "runtime/kernels/state/items.h"

namespace troupe {
namespace {

// The sparse tensor in inputs 0 to 2, or its rows, in memory that will not
// change.
absl::StatusOr<std::vector<SparseTensor>> TensorsToPack(KernelContext& context,
                                                        bool is_batch) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor indices, TakeToKeep(context, 0));
  TROUPE_ASSIGN_OR_RETURN(const Tensor values, TakeToKeep(context, 1));
  TROUPE_ASSIGN_OR_RETURN(
      const SparseTensor sparse,
      SparseTensor::Of(context, indices, values, context.input(2)));
  if (is_batch) return UnstackSparse(context, sparse);
  return std::vector<SparseTensor>{sparse};
}

void RequirePackedType(KernelSetup& setup, DType dtype) {
  if (dtype != DType::kString && dtype != DType::kVariant)
    setup.Fail(UnsupportedType(dtype));
}

class SerializeSparseKernel final : public Kernel {
 public:
  SerializeSparseKernel(KernelSetup& setup, bool is_batch)
      : is_batch_(is_batch) {
    RequireElements(setup, setup.input_types[1]);
    RequirePackedType(setup, setup.output_types[0]);
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<SparseTensor> tensors,
                            TensorsToPack(context, is_batch_));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * packed,
        context.AllocateOutput(
            0, is_batch_ ? Shape{std::ssize(tensors), 3} : Shape{3}));
    if (tensors.empty()) return absl::OkStatus();
    const Tensor shape = Tensor::Vector(
        std::vector<int64_t>(tensors[0].shape.begin(), tensors[0].shape.end()));
    int64_t at = 0;
    for (const SparseTensor& sparse : tensors) {
      for (const Tensor* part : {&sparse.indices, &sparse.values, &shape})
        TROUPE_RETURN_IF_ERROR(Pack(*part, *packed, at++));
    }
    return absl::OkStatus();
  }

 private:
  static absl::Status Pack(const Tensor& part, Tensor& packed, int64_t at) {
    if (packed.dtype() == DType::kString)
      return SerializeTensor(part, StringForm::kContent, packed, at);
    packed.data<VariantPtr>()[at] = std::make_shared<Variant>(
        Variant{.kind = Variant::Kind::kTensor, .items = {part}});
    return absl::OkStatus();
  }

  const bool is_batch_;
};

absl::StatusOr<Tensor> UnpackPart(const KernelContext& context, int64_t at,
                                  DType dtype) {
  const Tensor& packed = context.input(0);
  if (packed.dtype() == DType::kString) {
    return ParseTensor(packed.data<std::string>()[at], dtype,
                       context.device().allocator());
  }
  const Variant* part = packed.data<VariantPtr>()[at].get();
  if (part == nullptr || part->kind != Variant::Kind::kTensor ||
      part->items.size() != 1 || !part->items[0].has_value())
    return InvalidArgument("the variant is not a part of a sparse tensor");
  TROUPE_RETURN_IF_ERROR(CheckItemType(part->items[0].dtype(), dtype));
  return part->items[0];
}

absl::StatusOr<SparseTensor> UnpackSparse(const KernelContext& context,
                                          int64_t number) {
  std::array<Tensor, 3> parts;
  for (int i = 0; i < 3; ++i) {
    TROUPE_ASSIGN_OR_RETURN(
        parts[i], UnpackPart(context, 3 * number + i, context.output_type(i)));
  }
  return SparseTensor::Of(context, parts[0], parts[1], parts[2]);
}

class DeserializeSparseKernel final : public Kernel {
 public:
  explicit DeserializeSparseKernel(KernelSetup& setup) {
    RequirePackedType(setup, setup.input_types[0]);
    RequireElements(setup, setup.output_types[1]);
  }

  absl::Status Compute(KernelContext& context) override {
    Shape batch_shape = context.input(0).shape();
    if (batch_shape.empty() || batch_shape.back() != 3) {
      return InvalidArgument(
          "serialized sparse tensors need a last dimension of 3, but have "
          "shape ",
          batch_shape);
    }
    batch_shape.pop_back();
    std::vector<SparseTensor> tensors;
    for (int64_t i = 0; i < context.input(0).size() / 3; ++i) {
      absl::StatusOr<SparseTensor> sparse = UnpackSparse(context, i);
      if (!sparse.ok())
        return Annotate(sparse.status(), absl::StrCat("sparse tensor ", i));
      tensors.push_back(*std::move(sparse));
    }
    TROUPE_ASSIGN_OR_RETURN(const SparseTensor stack,
                            StackSparse(context, tensors, batch_shape));
    return stack.SetOutputs(context);
  }
};

// Holds sparse tensors until they are taken. No checkpoint has them.
class SparseStore final : public Resource {
 public:
  using Resource::Resource;

  absl::Status Add(absl::Span<const SparseTensor> tensors, int64_t* handles) {
    const LockGuard lock(mutex_);
    TROUPE_RETURN_IF_ERROR(
        CheckItemCount(std::ssize(tensors_) + std::ssize(tensors)));
    for (const SparseTensor& sparse : tensors)
      tensors_.emplace(*handles++ = next_handle_++, sparse);
    return absl::OkStatus();
  }

  absl::StatusOr<SparseTensor> Take(int64_t handle) {
    const LockGuard lock(mutex_);
    auto found = tensors_.extract(handle);
    if (found.empty()) {
      return InvalidArgument("the map '", name(),
                             "' of this device has no sparse tensor ", handle);
    }
    return std::move(found.mapped());
  }

  void Clear() override {
    const LockGuard lock(mutex_);
    tensors_.clear();
  }

 private:
  Mutex mutex_;
  int64_t next_handle_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<int64_t, SparseTensor> tensors_ ABSL_GUARDED_BY(mutex_);
};

class SparseStoreKernel : public Kernel {
 protected:
  explicit SparseStoreKernel(KernelSetup& setup)
      : handle_(SharedHandle<SparseStore>(setup)) {}

  SparseStore& store() const {
    return static_cast<SparseStore&>(*ResourceOf(handle_));
  }

 private:
  const Tensor handle_;
};

class AddSparseKernel final : public SparseStoreKernel {
 public:
  AddSparseKernel(KernelSetup& setup, bool is_batch)
      : SparseStoreKernel(setup), is_batch_(is_batch) {
    RequireElements(setup, setup.input_types[1]);
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const std::vector<SparseTensor> tensors,
                            TensorsToPack(context, is_batch_));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * handles,
        context.AllocateOutput(
            0, is_batch_ ? Shape{std::ssize(tensors)} : Shape()));
    return store().Add(tensors, handles->data<int64_t>());
  }

 private:
  const bool is_batch_;
};

class TakeSparseKernel final : public SparseStoreKernel {
 public:
  explicit TakeSparseKernel(KernelSetup& setup) : SparseStoreKernel(setup) {
    RequireElements(setup, setup.output_types[1]);
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& handles = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(handles, 1, "sparse_handles"));
    std::vector<SparseTensor> tensors;
    for (int64_t handle : handles.flat<int64_t>()) {
      TROUPE_ASSIGN_OR_RETURN(tensors.emplace_back(), store().Take(handle));
      TROUPE_RETURN_IF_ERROR(
          CheckItemType(tensors.back().values.dtype(), context.output_type(1)));
    }
    TROUPE_ASSIGN_OR_RETURN(const SparseTensor stack,
                            StackSparse(context, tensors, handles.shape()));
    return stack.SetOutputs(context);
  }
};

}  // namespace

void AddPackedSparseKernels(KernelRegistry& kernels) {
  kernels.Add("AddManySparseToTensorsMap", KernelOf<AddSparseKernel>(true));
  kernels.Add("AddSparseToTensorsMap", KernelOf<AddSparseKernel>(false));
  for (const char* op : {"DeserializeManySparse", "DeserializeSparse"})
    kernels.Add(op, KernelOf<DeserializeSparseKernel>());
  kernels.Add("SerializeManySparse", KernelOf<SerializeSparseKernel>(true));
  kernels.Add("SerializeSparse", KernelOf<SerializeSparseKernel>(false));
  kernels.Add("TakeManySparseFromTensorsMap", KernelOf<TakeSparseKernel>());
}

}  // namespace troupe
