#include "tests/kernel_types/trial.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>

#include "runtime/core/variant.h"
#include "runtime/device/file_access.h"
#include "runtime/device/kernel_registry.h"
#include "runtime/executor/program.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/state/variable.h"

namespace troupe {
namespace {

using TypeChanges = std::map<DType, DType>;

std::shared_ptr<Variable> NewVariable(bool is_ref) {
  return std::make_shared<Variable>(
      "trial",
      is_ref ? Variable::Sharing::kAliased : Variable::Sharing::kCopyOnWrite);
}

// Ones, or the simplest value that the type has.
Tensor Ones(DType dtype, const Shape& shape) {
  Tensor result = Tensor::Allocate(dtype, shape).value();
  if (dtype == DType::kString) {
    std::ranges::fill(result.flat<std::string>(), "1");
  } else if (dtype == DType::kResource) {
    std::ranges::fill(result.flat<ResourcePtr>(), NewVariable(false));
  } else if (dtype == DType::kVariant) {
    std::ranges::fill(
        result.flat<VariantPtr>(),
        std::make_shared<Variant>(Variant{.element_dtype = DType::kFloat}));
  } else {
    Tensor ones = Tensor::Allocate(DType::kInt32, shape).value();
    std::ranges::fill(ones.flat<int32_t>(), 1);
    if (!ConvertElements(ones, result).ok()) SetZero(result);
  }
  return result;
}

// A copy, so that a kernel may do as it likes with it.
Tensor AsType(const Tensor& tensor, DType dtype, bool as_ones) {
  if (tensor.dtype() == dtype) return tensor.Clone().value();
  Tensor result = Tensor::Allocate(dtype, tensor.shape()).value();
  if (!as_ones && ConvertElements(tensor, result).ok()) return result;
  return Ones(dtype, tensor.shape());
}

DType Changed(DType dtype, const TypeChanges& changes) {
  const auto change = changes.find(dtype);
  return change != changes.end() ? change->second : dtype;
}

void ChangeLists(Tensor& tensor, const TypeChanges& changes, bool as_ones) {
  for (VariantPtr& variant : tensor.flat<VariantPtr>()) {
    if (variant == nullptr) continue;
    variant = std::make_shared<Variant>(*variant);
    variant->element_dtype = Changed(variant->element_dtype, changes);
    for (Tensor& item : variant->items) {
      if (item.has_value())
        item = AsType(item, Changed(item.dtype(), changes), as_ones);
    }
  }
}

std::vector<Tensor> InputsFor(const KernelCall& call, const Attributes& attrs,
                              bool as_ones, Allocator& allocator) {
  TypeChanges changes;
  for (const auto& [name, value] : call.attrs.entries()) {
    if (value.kind == AttrKind::kType && value.size() > 0 &&
        call.attrs.Type(name) != attrs.Type(name))
      changes[call.attrs.Type(name)] = attrs.Type(name);
  }
  std::vector<Tensor> inputs;
  for (const PortType& type : PortTypes(call.schema->inputs, attrs)) {
    const Tensor& given = call.inputs[inputs.size()];
    const Tensor& held = call.variables[inputs.size()];
    if (held.has_value() && RuntimeType(type) == DType::kResource) {
      const DType dtype =
          type.is_ref ? type.dtype : Changed(held.dtype(), changes);
      const std::shared_ptr<Variable> variable = NewVariable(type.is_ref);
      variable->Assign(AsType(held, dtype, as_ones), false, allocator)
          .IgnoreError();
      inputs.push_back(Tensor::Scalar<ResourcePtr>(variable));
    } else if (type.is_ref &&
               Follow<Variable>(given).ok()) {  // It had no value yet.
      inputs.push_back(Tensor::Scalar<ResourcePtr>(NewVariable(true)));
    } else {
      inputs.push_back(AsType(given, RuntimeType(type), as_ones));
      if (given.dtype() == DType::kVariant && type.dtype == DType::kVariant)
        ChangeLists(inputs.back(), changes, as_ones);
    }
  }
  return inputs;
}

}  // namespace

KernelCall KernelCall::Of(const OpSchema& schema, const Attributes& attrs,
                          const KernelContext& context) {
  KernelCall call = {.schema = &schema, .attrs = attrs};
  for (int i = 0; i < context.num_inputs(); ++i) {
    call.inputs.push_back(context.input(i).Clone().value());
    Tensor& held = call.variables.emplace_back();
    if (const auto variable = Follow<Variable>(context.input(i));
        variable.ok()) {
      const LockGuard hold(**variable);
      if ((*variable)->Held().has_value())
        held = (*variable)->Held().Clone().value();
    }
  }
  return call;
}

TrialResult TryCall(const KernelCall& call, const Attributes& attrs,
                    CpuDevice& device) {
  ResourceStore resources;
  FileAccess no_files{std::vector<std::string>()};
  KernelSetup setup = {
      .name = "trial",
      .op = call.schema->name,
      .attrs = attrs,
      .input_is_constant = std::vector<bool>(call.inputs.size()),
      .environment = {&device, &resources, &no_files}};
  for (const PortType& type : PortTypes(call.schema->inputs, attrs))
    setup.input_types.push_back(RuntimeType(type));
  for (const PortType& type : PortTypes(call.schema->outputs, attrs))
    setup.output_types.push_back(RuntimeType(type));
  const std::vector<DType> output_types = setup.output_types;
  const auto kernel = device.kernels().Create(setup);
  if (!kernel.ok()) return {TrialEnd::kNotMade, kernel.status()};
  absl::Status status;
  // Converted values may be wrong for the op, as a divisor that became zero is.
  for (const bool as_ones : {false, true}) {
    std::vector<Tensor> inputs =
        InputsFor(call, attrs, as_ones, device.allocator());
    std::vector<KernelContext::Input> slots;
    slots.reserve(inputs.size());
    for (Tensor& input : inputs) slots.push_back({&input, /*last_use=*/true});
    std::vector<Tensor> outputs(output_types.size());
    const StopSignal stop = {.deadline =
                                 Clock::now() + std::chrono::seconds(1)};
    KernelContext context(slots, absl::MakeSpan(outputs), output_types.data(),
                          device, stop);
    status = (*kernel)->Compute(context);
    if (status.ok()) return {TrialEnd::kRuns, status};
    if (absl::IsUnimplemented(status)) return {TrialEnd::kRefusedLate, status};
  }
  return {TrialEnd::kFails, status};
}

}  // namespace troupe
