// What an op's implementation sees. docs/architecture.md has the recipe.
#ifndef TROUPE_RUNTIME_DEVICE_KERNEL_H_
#define TROUPE_RUNTIME_DEVICE_KERNEL_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "runtime/core/attributes.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/status.h"
#include "runtime/core/tensor.h"
#include "runtime/device/cpu_device.h"

namespace troupe {

class Derived;
class FileAccess;
class FunctionSource;
class ResourceStore;

// What one session has on one device. All of it outlives the session's kernels.
struct KernelEnvironment {
  CpuDevice* device = nullptr;
  ResourceStore* resources = nullptr;
  FileAccess* files = nullptr;
};

// All that is known of a node before it runs. Its attributes match its schema.
// A reference edge appears as the resource type: it carries a variable's
// handle.
struct KernelSetup {
  // Refuses the node, from a kernel's constructor. The first error is kept.
  void Fail(const absl::Status& error) { status.Update(error); }

  std::string name;  // Unique and stable in the session: a key for state.
  std::string op;
  Attributes attrs;
  std::vector<DType> input_types;
  std::vector<DType> output_types;
  // For each input, whether it has the same value on every step, so that what
  // a kernel derives from it may be kept.
  std::vector<bool> input_is_constant;
  KernelEnvironment environment;
  FunctionSource* functions = nullptr;
  absl::Status status;
  // Set by a kernel's constructor: the inputs that it would rearrange once if
  // they were weights. See KernelContext::DerivedFrom.
  std::vector<int> may_be_weights;
};

// One call's inputs and outputs. Inputs have the types that the node declares;
// their shapes and values are unchecked.
class KernelContext {
 public:
  struct Input {
    Tensor* tensor;
    bool last_use;  // Nothing reads the slot after this kernel.
  };

  // Nothing is copied: all must outlive the context.
  KernelContext(absl::Span<const Input> inputs, absl::Span<Tensor> outputs,
                const DType* output_types, CpuDevice& device,
                const StopSignal& stop)
      : inputs_(inputs.data()),
        outputs_(outputs.data()),
        output_types_(output_types),
        device_(&device),
        stop_(&stop),
        num_inputs_(static_cast<int>(inputs.size())),
        num_outputs_(static_cast<int>(outputs.size())) {}

  int num_inputs() const { return num_inputs_; }
  int num_outputs() const { return num_outputs_; }
  const Tensor& input(int index) const { return *inputs_[index].tensor; }
  Tensor& output(int index) { return outputs_[index]; }
  DType output_type(int index) const { return output_types_[index]; }
  CpuDevice& device() const { return *device_; }
  const StopSignal& stop() const { return *stop_; }

  // Where to keep what is worked out from an input, for all runs. Null unless
  // that input is one of the setup's `may_be_weights`, and seldom changes.
  Derived* DerivedFrom(int input) const {
    return input == weights_input_ ? derived_ : nullptr;
  }

  // These serve kernels that call others.
  void SetDerived(int input, Derived* derived) {
    weights_input_ = input;
    derived_ = derived;
  }
  KernelContext WithInputs(absl::Span<const Input> inputs) const {
    KernelContext other = *this;
    other.inputs_ = inputs.data();
    return other;
  }
  KernelContext WithOutputs(Tensor* outputs, const DType* types) const {
    KernelContext other = *this;
    other.outputs_ = outputs;
    other.output_types_ = types;
    return other;
  }

  // The input, moved out if this is its last use. input(index) must not be
  // used afterwards.
  Tensor TakeInput(int index) {
    const Input& in = inputs_[index];
    return in.last_use ? std::move(*in.tensor) : *in.tensor;
  }

  // True if nobody else will see the input, so that it may be overwritten.
  bool CanOverwrite(int index) const {
    return inputs_[index].last_use && input(index).IsSoleOwner();
  }

  // A kernel that succeeds has set every output, in one of these ways.
  void SetOutput(int index, Tensor value) {
    outputs_[index] = std::move(value);
  }

  // As SetOutput(output, TakeInput(input)).
  Tensor& ForwardInput(int input, int output) {
    const Input& in = inputs_[input];
    return in.last_use ? outputs_[output] = std::move(*in.tensor)
                       : outputs_[output] = *in.tensor;
  }

  // Uninitialised, and of the output's declared type.
  absl::StatusOr<Tensor*> AllocateOutput(int index,
                                         absl::Span<const int64_t> shape) {
    TROUPE_RETURN_IF_ERROR(device_->allocator().AllocateInto(
        outputs_[index], output_types_[index], shape));
    return &outputs_[index];
  }

  // As AllocateOutput with the input's shape, but in the input's own memory
  // where that is allowed. input(input) stays readable.
  absl::StatusOr<Tensor*> AllocateOutputOver(int input, int output);

  template <typename T>
  absl::Status SetScalarOutput(int index, T value) {
    TROUPE_ASSIGN_OR_RETURN(Tensor * scalar, AllocateOutput(index, {}));
    *scalar->data<T>() = std::move(value);
    return absl::OkStatus();
  }

  // Scratch memory. Anything sized by an input comes from here, so that it
  // counts against the limit and fails with an error.
  absl::StatusOr<Tensor> Allocate(DType dtype,
                                  absl::Span<const int64_t> shape) const {
    return device_->allocator().Allocate(dtype, shape);
  }

 private:
  const Input* inputs_;
  Tensor* outputs_;
  const DType* output_types_;
  CpuDevice* device_;
  const StopSignal* stop_;
  int num_inputs_;
  int num_outputs_;
  int weights_input_ = 0;
  Derived* derived_ = nullptr;
};

// An op bound to a node. Steps that run at once each have their own kernel
// objects, so a kernel may cache small things in its members without locks.
// State that steps share belongs in the session's ResourceStore.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // The executor adds the node, op and device to an error.
  virtual absl::Status Compute(KernelContext& context) = 0;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_KERNEL_H_
