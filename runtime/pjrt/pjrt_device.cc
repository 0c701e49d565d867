#include "runtime/pjrt/pjrt_device.h"

#include <utility>

#include "runtime/core/byte_count.h"
#include "runtime/device/kernel.h"
#include "runtime/graph/ops/op_registry.h"

namespace troupe {
namespace {

// Stands for the start of an array. No memory is ever mapped there.
char* ArrayStart() { return reinterpret_cast<char*>(uintptr_t{1} << 62); }

// Whether the op's kernel needs none of its inputs' elements on the host.
bool LeavesElementsAlone(const OpTraits& traits) {
  return traits.forwards || (traits.shape_only && !traits.is_elementwise()) ||
         traits.runs_module || traits.calls != Calls::kNothing;
}

}  // namespace

struct PjrtDevice::Array : DeviceBuffer {
  Array(PjrtDevice& owner, std::unique_ptr<PluginBuffer> elements,
        TensorType type)
      : DeviceBuffer(owner),
        elements(std::move(elements)),
        type(std::move(type)) {
    owner.bytes_held_ += this->type.bytes();
    release = [](Buffer* buffer) {
      const std::unique_ptr<Array> array(static_cast<Array*>(buffer));
      static_cast<PjrtDevice*>(array->device)->bytes_held_ -=
          array->type.bytes();
    };
  }

  static Array& Of(const Tensor& tensor) {
    return *static_cast<Array*>(tensor.buffer());
  }

  const std::unique_ptr<PluginBuffer> elements;
  const TensorType type;
};

PjrtDevice::PjrtDevice(std::shared_ptr<PluginClient> client, int index,
                       const KernelRegistry& kernels,
                       const DeviceOptions& options)
    : client_(std::move(client)),
      index_(index),
      memory_limit_(options.memory_limit),
      host_(kernels, options),
      compiler_(client_, index) {}

DeviceFacts PjrtDevice::Describe() const {
  const int64_t memory = client_->MemoryBytes(index_);
  return {.kind = absl::StrCat(client_->DeviceKind(index_), " (PJRT)"),
          .is_accelerator = true,
          .memory_bytes =
              memory_limit_ > 0 && (memory == 0 || memory > memory_limit_)
                  ? memory_limit_
                  : memory,
          .bytes_uploaded = bytes_uploaded_,
          .bytes_downloaded = bytes_downloaded_};
}

absl::StatusOr<std::unique_ptr<Kernel>> PjrtDevice::Compile(
    KernelSetup& setup) {
  return LeavesElementsAlone(BuiltinTraits(setup.op))
             ? host_.Compile(setup)
             : host_.CompileFallback(setup);
}

absl::StatusOr<Tensor> PjrtDevice::Upload(const Tensor& tensor,
                                          bool may_share) {
  const TensorType type = TensorType::Of(tensor);
  TROUPE_RETURN_IF_ERROR(CheckRoomFor(type.bytes()));
  absl::StatusOr<std::unique_ptr<PluginBuffer>> buffer =
      client_->Upload(index_, tensor, may_share);
  if (!buffer.ok()) return WithRemedy(buffer.status());
  bytes_uploaded_ += type.bytes();
  return Adopt(*std::move(buffer), type);
}

absl::StatusOr<Tensor> PjrtDevice::CopyToHost(const Tensor& tensor) {
  TROUPE_ASSIGN_OR_RETURN(
      Tensor copy, host_.allocator().Allocate(tensor.dtype(), tensor.shape()));
  const Array& array = Array::Of(tensor);
  const auto bytes = static_cast<int64_t>(copy.bytes());
  TROUPE_RETURN_IF_ERROR(WithRemedy(array.elements->Read(
      tensor.raw() - ArrayStart(), bytes, array.type.bytes(), copy.raw())));
  bytes_downloaded_ += bytes;
  return copy;
}

absl::Status PjrtDevice::MoveHere(Tensor& tensor) {
  if (tensor.IsOnDevice() &&
      static_cast<DeviceBuffer*>(tensor.buffer())->device == this &&
      Array::Of(tensor).type.dtype == tensor.dtype() &&
      Array::Of(tensor).type.shape == tensor.shape())
    return absl::OkStatus();
  TROUPE_RETURN_IF_ERROR(ToHost(tensor));
  TROUPE_ASSIGN_OR_RETURN(tensor, CopyFromHost(tensor));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Tensor>> PjrtDevice::Resident(
    const Tensor& constant) {
  const std::pair key(constant.raw(), DTypeName(constant.dtype()) +
                                          ShapeText(constant.shape()));
  const LockGuard hold(residents_mutex_);
  if (std::shared_ptr<const Tensor> known = residents_[key].lock())
    return known;
  std::erase_if(residents_,
                [](const auto& entry) { return entry.second.expired(); });
  // The original is held too, so that nothing else comes to its address.
  const auto both =
      std::make_shared<std::pair<Tensor, Tensor>>(constant, constant);
  TROUPE_RETURN_IF_ERROR(MoveHere(both->second));
  std::shared_ptr<const Tensor> copy(both, &both->second);
  residents_[key] = copy;
  return copy;
}

absl::StatusOr<std::vector<Tensor>> PjrtDevice::Launch(
    PluginExecutable& executable, absl::Span<const Tensor* const> args,
    absl::Span<const int64_t> aliased, absl::Span<const TensorType> results) {
  int64_t needed = executable.scratch_bytes();
  for (const TensorType& type : results) needed += type.bytes();
  std::vector<int64_t> kept;
  for (const int64_t index : aliased) {
    if (args[index]->IsSoleOwner()) {
      needed -= static_cast<int64_t>(args[index]->bytes());
    } else {
      kept.push_back(index);
    }
  }
  TROUPE_RETURN_IF_ERROR(CheckRoomFor(needed));
  std::vector<PluginBuffer*> buffers;
  for (const Tensor* arg : args)
    buffers.push_back(Array::Of(*arg).elements.get());
  auto launched = executable.Launch(buffers, kept);
  if (!launched.ok()) return WithRemedy(launched.status());
  if (launched->size() != results.size())
    return Internal("the module has ", launched->size(), " results, not ",
                    results.size());
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < results.size(); ++i)
    tensors.push_back(Adopt(std::move((*launched)[i]), results[i]));
  return tensors;
}

absl::Status PjrtDevice::Await(const Tensor& result, const StopSignal& stop) {
  return WithRemedy(Array::Of(result).elements->Await(stop));
}

Tensor PjrtDevice::Adopt(std::unique_ptr<PluginBuffer> buffer,
                         const TensorType& type) {
  Tensor tensor;
  tensor.Adopt(new Array(*this, std::move(buffer), type), ArrayStart(),
               type.dtype, type.shape, type.size());
  return tensor;
}

absl::Status PjrtDevice::CheckRoomFor(int64_t bytes) const {
  if (memory_limit_ == 0 || bytes <= memory_limit_ - bytes_held_)
    return absl::OkStatus();
  return WithRemedy(ResourceExhausted(
      ByteCount(static_cast<double>(bytes)), " more are needed, and ",
      ByteCount(static_cast<double>(bytes_held_)), " of the limit of ",
      ByteCount(static_cast<double>(memory_limit_)), " are in use"));
}

absl::Status PjrtDevice::WithRemedy(const absl::Status& status) const {
  if (!absl::IsResourceExhausted(status)) return status;
  return ResourceExhausted(
      "the device ", client_->DeviceKind(index_),
      " is out of memory: ", status.message(),
      "; use a smaller batch or more microbatches, or spread the model over "
      "several devices with split=N");
}

}  // namespace troupe
