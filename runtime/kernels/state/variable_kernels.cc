// Making, reading and assigning whole variables of both kinds.
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/state/accumulate.h"
#include "runtime/kernels/state/state_kernels.h"
#include "runtime/kernels/state/variable.h"

namespace troupe {
namespace {

using Sharing = Variable::Sharing;

class VariableHandle final : public Kernel {
 public:
  VariableHandle(KernelSetup& setup, Sharing sharing)
      : name_(setup.name),
        sharing_(sharing),
        first_shape_(Variable::FirstShape(setup.op, setup.attrs)) {
    if (setup.op != "TemporaryVariable" &&
        SharedName(setup) != kAnonymousName) {
      handle_ = SharedHandle<Variable>(setup, sharing_, first_shape_);
    }
  }

  absl::Status Compute(KernelContext& context) override {
    if (!handle_.has_value()) [[unlikely]] {
      return context.SetScalarOutput<ResourcePtr>(
          0, std::make_shared<Variable>(name_, sharing_, first_shape_));
    }
    context.output(0) = handle_;
    return absl::OkStatus();
  }

 private:
  const std::string name_;
  const Sharing sharing_;
  const PartialShape first_shape_;
  Tensor handle_;  // No value if each call makes a new variable.
};

absl::Status Read(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Variable * variable,
                          Follow<Variable>(context.input(0)));
  return variable->Read(context.output_type(0), context.output(0));
}

class LargeConstant final : public Kernel {
 public:
  explicit LargeConstant(KernelSetup& setup) {
    const auto constant = OpenLargeConstant(*setup.environment.resources,
                                            setup.attrs.String("shared_name"));
    setup.Fail(constant.status());
    if (!constant.ok()) return;
    if (!(*constant)->Read(setup.output_types[0], value_).ok())
      setup.Fail(FailedPrecondition(
          "the constant's value is not on this worker; load the graph again, "
          "with all the nodes that use it"));
    else if (!setup.attrs.Shape("shape").Accepts(value_.shape()))
      setup.Fail(InvalidArgument("the constant has shape ", value_.shape()));
  }

  absl::Status Compute(KernelContext& context) override {
    context.output(0) = value_;
    return absl::OkStatus();
  }

 private:
  Tensor value_;
};

class Assign final : public Kernel {
 public:
  explicit Assign(KernelSetup& setup)
      : validate_shape_(setup.attrs.Bool("validate_shape")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(Variable * variable,
                            Follow<Variable>(context.input(0)));
    TROUPE_RETURN_IF_ERROR(variable->Assign(
        context.TakeInput(1), validate_shape_, context.device().allocator()));
    if (context.num_outputs() > 0) context.ForwardInput(0, 0);
    return absl::OkStatus();
  }

 private:
  const bool validate_shape_;
};

template <Direction kDirection>
absl::Status AssignChange(KernelContext& context) {
  const Tensor& delta = context.input(1);
  return UpdateVariable(context, delta.dtype(), [&](Tensor& value) {
    return Accumulate(context, kDirection, delta, value);
  });
}

absl::Status IsInitialized(KernelContext& context) {
  const absl::StatusOr<Variable*> variable = Follow<Variable>(context.input(0));
  return context.SetScalarOutput(0,
                                 variable.ok() && (*variable)->IsInitialized());
}

absl::Status VariableShape(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Variable * variable,
                          Follow<Variable>(context.input(0)));
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, variable->shape());
  return SetIntVectorOutput(context, 0, shape);
}

class DestroyResource final : public Kernel {
 public:
  explicit DestroyResource(KernelSetup& setup)
      : may_be_missing_(setup.attrs.Bool("ignore_lookup_error")) {}

  absl::Status Compute(KernelContext& context) override {
    Resource* resource = ResourceOf(context.input(0));
    auto* variable = dynamic_cast<Variable*>(resource);
    if (resource == nullptr ||
        (variable != nullptr && !variable->IsInitialized())) {
      return may_be_missing_
                 ? absl::OkStatus()
                 : NotFound("the resource to destroy does not exist");
    }
    resource->Clear();
    return absl::OkStatus();
  }

 private:
  const bool may_be_missing_;
};

// Reads never copy here, so there is no mode to leave.
absl::Status DisableCopyOnRead(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Variable * variable,
                          Follow<Variable>(context.input(0)));
  return variable->shape().status();
}

absl::Status DestroyTemporaryVariable(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(Read(context));
  ResourceOf(context.input(0))->Clear();
  return absl::OkStatus();
}

absl::Status SelectReference(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "index"));
  const int32_t index = context.input(0).scalar<int32_t>();
  if (index < 0 || index >= context.num_inputs() - 1)
    return InvalidArgument("index ", index, " is outside [0, ",
                           context.num_inputs() - 1, ")");
  context.ForwardInput(1 + index, 0);
  return absl::OkStatus();
}

class CountUpTo final : public Kernel {
 public:
  explicit CountUpTo(KernelSetup& setup) : limit_(setup.attrs.Int("limit")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(Variable * variable,
                            Follow<Variable>(context.input(0)));
    const LockGuard hold(*variable);
    TROUPE_ASSIGN_OR_RETURN(Tensor * counter,
                            variable->Writable(context.output_type(0),
                                               context.device().allocator()));
    TROUPE_RETURN_IF_ERROR(ExpectRank(*counter, 0, "the counter"));
    return Dispatch(IndexTypes(), counter->dtype(), [&]<typename T>() {
      T& count = *counter->data<T>();
      if (count >= static_cast<T>(limit_)) {
        return OutOfRange("the counter '", variable->name(),
                          "' reached its limit of ", limit_);
      }
      return context.SetScalarOutput<T>(0, count++);
    });
  }

 private:
  const int64_t limit_;
};

}  // namespace

void AddVariableKernels(KernelRegistry& kernels) {
  kernels.Add("VarHandleOp", KernelOf<VariableHandle>(Sharing::kCopyOnWrite));
  for (const char* op : {"Variable", "VariableV2", "TemporaryVariable"}) {
    kernels.Add(op, KernelOf<VariableHandle>(Sharing::kAliased));
  }
  kernels.Add("ReadVariableOp", Read);
  kernels.Add("_ReadRef", Read);
  kernels.Add(kLargeConstOp, KernelOf<LargeConstant>());
  kernels.Add("AssignVariableOp", Storing(KernelOf<Assign>()));
  kernels.Add("Assign", Storing(KernelOf<Assign>()));
  kernels.Add("AssignAddVariableOp", AssignChange<Direction::kAdd>);
  kernels.Add("AssignAdd", AssignChange<Direction::kAdd>);
  kernels.Add("AssignSubVariableOp", AssignChange<Direction::kSubtract>);
  kernels.Add("AssignSub", AssignChange<Direction::kSubtract>);
  kernels.Add("VarIsInitializedOp", IsInitialized);
  kernels.Add("IsVariableInitialized", IsInitialized);
  kernels.Add("VariableShape", VariableShape);
  kernels.Add("DestroyResourceOp", KernelOf<DestroyResource>());
  kernels.Add("DisableCopyOnRead", DisableCopyOnRead);
  kernels.Add("DestroyTemporaryVariable", DestroyTemporaryVariable);
  kernels.Add("RefSelect", SelectReference);
  kernels.Add("CountUpTo", KernelOf<CountUpTo>());
  kernels.Add("ResourceCountUpTo", KernelOf<CountUpTo>());
}

}  // namespace troupe
