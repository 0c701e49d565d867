#include "tests/support/opaque_device.h"

#include <utility>
#include <vector>

#include "runtime/device/kernel.h"

namespace troupe {
namespace {

// No memory is ever mapped there.
char* const kNowhere = reinterpret_cast<char*>(uintptr_t{1} << 62);

struct OpaqueBuffer : DeviceBuffer {
  OpaqueBuffer(DeviceInterface& owner, Tensor bytes)
      : DeviceBuffer(owner), hidden(std::move(bytes)) {
    release = [](Buffer* buffer) { delete static_cast<OpaqueBuffer*>(buffer); };
  }

  const Tensor hidden;
};

absl::Status ToDevice(DeviceInterface& device, Tensor& tensor) {
  if (tensor.IsOnDevice() || !IsPlain(tensor.dtype())) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(tensor, device.CopyFromHost(tensor));
  return absl::OkStatus();
}

// Puts a kernel's outputs on the device, and if asked its inputs too.
class OnDevice final : public Kernel {
 public:
  OnDevice(DeviceInterface& device, std::unique_ptr<Kernel> kernel,
           bool moves_inputs)
      : device_(device),
        kernel_(std::move(kernel)),
        moves_inputs_(moves_inputs) {}

  absl::Status Compute(KernelContext& context) override {
    std::vector<Tensor> inputs(context.num_inputs());
    std::vector<KernelContext::Input> slots;
    for (int i = 0; i < context.num_inputs(); ++i) {
      inputs[i] = context.TakeInput(i);
      if (moves_inputs_) TROUPE_RETURN_IF_ERROR(ToDevice(device_, inputs[i]));
      slots.push_back({&inputs[i], true});
    }
    KernelContext inner = context.WithInputs(slots);
    TROUPE_RETURN_IF_ERROR(kernel_->Compute(inner));
    for (int i = 0; i < context.num_outputs(); ++i)
      TROUPE_RETURN_IF_ERROR(ToDevice(device_, context.output(i)));
    return absl::OkStatus();
  }

 private:
  DeviceInterface& device_;
  const std::unique_ptr<Kernel> kernel_;
  const bool moves_inputs_;
};

}  // namespace

DeviceFactory OpaqueDevice::Factory() {
  return [](const KernelRegistry& kernels, const DeviceOptions& options) {
    return std::make_shared<OpaqueDevice>(kernels, options);
  };
}

absl::StatusOr<std::unique_ptr<Kernel>> OpaqueDevice::Compile(
    KernelSetup& setup) {
  // The CPU's kernels for these move tensors without looking inside.
  const bool is_native = setup.op == "AssignVariableOp" ||
                         setup.op == "ReadVariableOp" || setup.op == "Identity";
  TROUPE_ASSIGN_OR_RETURN(
      std::unique_ptr<Kernel> kernel,
      is_native ? host_.Compile(setup) : host_.CompileFallback(setup));
  return std::make_unique<OnDevice>(*this, std::move(kernel), is_native);
}

absl::StatusOr<Tensor> OpaqueDevice::Copy(const Tensor& tensor) {
  if (--copies_until_fault_ == 0) return DataLoss("injected fault in a copy");
  return host_.allocator().Copy(tensor);
}

absl::StatusOr<Tensor> OpaqueDevice::CopyFromHost(const Tensor& tensor) {
  TROUPE_ASSIGN_OR_RETURN(Tensor bytes, Copy(tensor));
  Tensor opaque;
  opaque.Adopt(new OpaqueBuffer(*this, std::move(bytes)), kNowhere,
               tensor.dtype(), tensor.shape(), tensor.size());
  return opaque;
}

absl::StatusOr<Tensor> OpaqueDevice::CopyToHost(const Tensor& tensor) {
  const Tensor& whole =
      static_cast<const OpaqueBuffer*>(tensor.buffer())->hidden;
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor view,
      Tensor::Borrow(tensor.dtype(), tensor.shape(),
                     whole.raw() + (tensor.raw() - kNowhere)));
  return Copy(view);
}

}  // namespace troupe
