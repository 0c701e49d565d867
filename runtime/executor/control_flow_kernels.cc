#include "runtime/executor/control_flow_kernels.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/executor/chains/chain_kernel.h"
#include "runtime/executor/decode_kernel.h"
#include "runtime/executor/groups/group_kernels.h"
#include "runtime/executor/program.h"
#include "runtime/kernels/builtin_kernels.h"
#include "runtime/kernels/common/convert.h"

namespace troupe {
namespace {

constexpr int kMaxCallDepth = 500;

// A function that a node names. It is bound at its first call, so that a
// function may call itself from a branch.
class Callee {
 public:
  Callee(const FunctionRef& function, FunctionSource& source)
      : name_(function.name), source_(&source) {}

  absl::Status Call(absl::Span<Tensor> args, absl::Span<Tensor> results) {
    if (source_->call_depth >= kMaxCallDepth) {
      return ResourceExhausted("calls are nested more than ", kMaxCallDepth,
                               " deep in function '", name_,
                               "'; is its recursion endless?");
    }
    if (routine_ == nullptr) {
      const Graph* body = source_->FindFunction(name_);
      if (body == nullptr)
        return Internal("the plan lacks function '", name_, "'");
      TROUPE_ASSIGN_OR_RETURN(routine_, source_->Bind(*body, name_ + "/"));
    }
    ++source_->call_depth;
    absl::Status status = routine_->Call(args, results);
    --source_->call_depth;
    return status;
  }

 private:
  std::string name_;
  FunctionSource* source_;
  std::unique_ptr<Routine> routine_;
};

std::vector<Callee> CalleesOf(KernelSetup& setup,
                              std::initializer_list<const char*> attrs) {
  std::vector<Callee> callees;
  if (setup.functions == nullptr) {
    setup.Fail(FailedPrecondition(setup.op, " runs only in a plan"));
    return callees;
  }
  for (const char* attr : attrs) {
    for (const FunctionRef& function : setup.attrs.Find(attr)->functions)
      callees.emplace_back(function, *setup.functions);
  }
  return callees;
}

// A scalar is true unless it is zero or empty; any other tensor, unless it has
// no elements.
absl::StatusOr<bool> IsTrue(const Tensor& tensor,
                            const KernelContext& context) {
  if (tensor.rank() != 0) return tensor.size() > 0;
  if (tensor.dtype() == DType::kBool) return tensor.scalar<bool>();
  if (tensor.dtype() == DType::kString)
    return !tensor.scalar<std::string>().empty();
  TROUPE_ASSIGN_OR_RETURN(Tensor truth, context.Allocate(DType::kBool, {}));
  TROUPE_RETURN_IF_ERROR(ConvertElements(tensor, truth));
  return truth.scalar<bool>();
}

// If and Case: the first input picks the function that gets the others.
class Branch final : public Kernel {
 public:
  Branch(KernelSetup& setup, bool by_index)
      : by_index_(by_index),
        branches_(by_index ? CalleesOf(setup, {"branches"})
                           : CalleesOf(setup, {"else_branch", "then_branch"})),
        args_(setup.input_types.size() - 1) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const size_t chosen, Choose(context));
    for (int i = 1; i < context.num_inputs(); ++i)
      args_[i - 1] = context.TakeInput(i);
    absl::Status status =
        branches_[chosen].Call(absl::MakeSpan(args_), OutputsOf(context));
    ResetAll(absl::MakeSpan(args_));
    return status;
  }

 private:
  absl::StatusOr<size_t> Choose(const KernelContext& context) const {
    Tensor selector = context.input(0);
    TROUPE_RETURN_IF_ERROR(ToHost(selector));
    if (!by_index_) return IsTrue(selector, context);
    if (selector.rank() != 0)
      return InvalidArgument(
          "the branch index must be a scalar, but has shape ",
          selector.shape());
    // An index out of range takes the last branch.
    return std::min(static_cast<size_t>(selector.scalar<int32_t>()),
                    branches_.size() - 1);
  }

  const bool by_index_;
  std::vector<Callee> branches_;
  std::vector<Tensor> args_;
};

class While final : public Kernel {
 public:
  explicit While(KernelSetup& setup)
      : source_(setup.functions),
        functions_(CalleesOf(setup, {"cond", "body"})),
        args_(setup.input_types.size()) {}

  // The loop's variables live in the outputs.
  absl::Status Compute(KernelContext& context) override {
    for (int i = 0; i < context.num_inputs(); ++i) context.ForwardInput(i, i);
    KeptInLoop kept;
    KeptInLoop* const outer = std::exchange(source_->innermost_loop, &kept);
    absl::Status status = Iterate(context, OutputsOf(context));
    source_->innermost_loop = outer;
    ResetAll(absl::MakeSpan(args_));
    return status;
  }

 private:
  absl::Status Iterate(KernelContext& context, absl::Span<Tensor> variables) {
    while (true) {
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
      std::copy(variables.begin(), variables.end(), args_.begin());
      Tensor condition;
      TROUPE_RETURN_IF_ERROR(functions_[0].Call(absl::MakeSpan(args_),
                                                absl::MakeSpan(&condition, 1)));
      TROUPE_RETURN_IF_ERROR(ToHost(condition));
      TROUPE_ASSIGN_OR_RETURN(const bool again, IsTrue(condition, context));
      if (!again) return absl::OkStatus();
      std::move(variables.begin(), variables.end(), args_.begin());
      TROUPE_RETURN_IF_ERROR(
          functions_[1].Call(absl::MakeSpan(args_), variables));
    }
  }

  FunctionSource* const source_;
  std::vector<Callee> functions_;
  std::vector<Tensor> args_;
};

absl::Status ToBool(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const bool truth, IsTrue(context.input(0), context));
  return context.SetScalarOutput(0, truth);
}

// Stands in one branch for a result that only the other has. Nothing reads it.
absl::Status FakeParam(KernelContext& context) {
  return context.AllocateOutput(0, {0}).status();
}

}  // namespace

const KernelRegistry& CpuKernels() {
  static const KernelRegistry* const kKernels = [] {
    auto* kernels = new KernelRegistry(&BuiltinKernels());
    for (const std::string prefix : {"", "Stateless"}) {
      kernels->Add(prefix + "If", KernelOf<Branch>(/*by_index=*/false));
      kernels->Add(prefix + "Case", KernelOf<Branch>(/*by_index=*/true));
      kernels->Add(prefix + "While", KernelOf<While>());
    }
    kernels->Add("XlaWhile", KernelOf<While>());
    kernels->Add("ToBool", ToBool);
    kernels->Add("FakeParam", FakeParam);
    AddChainKernels(*kernels);
    AddDecodeKernel(*kernels);
    AddGroupKernels(*kernels);
    return kernels;
  }();
  return *kKernels;
}

}  // namespace troupe
