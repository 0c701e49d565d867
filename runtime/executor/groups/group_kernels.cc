#include "runtime/executor/groups/group_kernels.h"

#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "runtime/executor/groups/module_runner.h"
#include "runtime/pjrt/find_plugin.h"

namespace troupe {
namespace {

using Outcome = ModuleRunner::Outcome;

class GroupKernel final : public Kernel {
 public:
  // `scope` goes before the names of the group's nodes.
  GroupKernel(std::shared_ptr<DeviceGroup> group, FunctionSource& source,
              std::string scope)
      : group_(std::move(group)),
        source_(source),
        host_source_(source.program),
        scope_(std::move(scope)),
        runner_(*group_, source, scope_) {
    host_source_.uses_groups = false;
  }

  // This also has the host's kernels check the nodes' attributes and types.
  absl::Status BindOnHost() {
    TROUPE_ASSIGN_OR_RETURN(on_host_,
                            host_source_.Bind(group_->body(), scope_));
    return absl::OkStatus();
  }

  absl::Status Compute(KernelContext& context) override {
    for (int i = 0; i < context.num_inputs(); ++i)
      arguments_.tensors.push_back(context.TakeInput(i));
    const absl::Cleanup release = [&] { arguments_.tensors.clear(); };
    while (true) {
      TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<const GroupVariant> variant,
                              group_->VariantFor(arguments_));
      if (variant->regrouped != nullptr)
        return RunRegrouped(*variant->regrouped, context);
      TROUPE_ASSIGN_OR_RETURN(const Outcome outcome,
                              runner_.Run(*variant, arguments_, context));
      if (outcome == Outcome::kDone) return absl::OkStatus();
      ResetAll(OutputsOf(context));
      if (outcome == Outcome::kCheckFailed) {
        TROUPE_RETURN_IF_ERROR(RunOnHost(context));
        return group_->NoteRunOnHost(runner_.failed());
      }
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
    }
  }

 private:
  absl::Status RunOnHost(KernelContext& context) {
    host_source_.stop = source_.stop;
    host_source_.trace = source_.trace;
    host_source_.call_depth = source_.call_depth;
    return on_host_->Call(absl::MakeSpan(arguments_.tensors),
                          OutputsOf(context));
  }

  // A smaller group may be divided again, and each time takes some stack.
  absl::Status RunRegrouped(const Graph& graph, KernelContext& context) {
    constexpr int kMostDepth = 200;
    if (source_.call_depth >= kMostDepth) return RunOnHost(context);
    std::unique_ptr<Routine>& routine = regrouped_[&graph];
    if (routine == nullptr) {
      TROUPE_ASSIGN_OR_RETURN(routine, source_.Bind(graph, scope_));
    }
    ++source_.call_depth;
    absl::Status status =
        routine->Call(absl::MakeSpan(arguments_.tensors), OutputsOf(context));
    --source_.call_depth;
    return status;
  }

  const std::shared_ptr<DeviceGroup> group_;
  FunctionSource& source_;
  FunctionSource host_source_;
  const std::string scope_;
  ModuleRunner runner_;
  GroupArguments arguments_;
  std::unique_ptr<Routine> on_host_;
  std::map<const Graph*, std::unique_ptr<Routine>> regrouped_;
};

absl::StatusOr<std::unique_ptr<Kernel>> MakeGroupKernel(KernelSetup& setup) {
  std::shared_ptr<DeviceGroup> group = DeviceGroup::Of(setup.attrs);
  if (group == nullptr || setup.functions == nullptr)
    return InvalidArgument("only a worker may make such a node");
  std::string scope =
      setup.name.substr(0, setup.name.size() - group->name().size());
  auto kernel = std::make_unique<GroupKernel>(
      std::move(group), *setup.functions, std::move(scope));
  TROUPE_RETURN_IF_ERROR(kernel->BindOnHost());
  return kernel;
}

// The CPU plug-in's device, for a session's saved modules on a CPU worker.
class PluginCpu final : public Resource {
 public:
  using Resource::Resource;

  void Clear() override {}

  absl::StatusOr<PjrtDevice*> Open(const KernelRegistry& kernels) {
    const LockGuard hold(mutex_);
    if (device_ == nullptr) {
      TROUPE_ASSIGN_OR_RETURN(const std::string path, FindCpuPlugin());
      TROUPE_ASSIGN_OR_RETURN(auto client, PluginClient::Open(path, {}));
      device_ = std::make_unique<PjrtDevice>(std::move(client), 0, kernels,
                                             DeviceOptions());
    }
    return device_.get();
  }

 private:
  Mutex mutex_;
  std::unique_ptr<PjrtDevice> device_ ABSL_GUARDED_BY(mutex_);
};

// A graph of the node alone.
absl::StatusOr<Graph> BodyAround(const KernelSetup& setup) {
  Graph body;
  const auto add_port = [&](const char* op, int index, DType dtype,
                            std::vector<Output> inputs) {
    Attributes attrs;
    attrs.Set("T", AttrValue::Type(dtype));
    attrs.Set("index", AttrValue::Int(index));
    return body.AddNode({absl::StrCat(setup.name, "/", op, index), op,
                         std::move(inputs), attrs});
  };
  std::vector<Output> args(setup.input_types.size());
  for (int i = 0; i < std::ssize(args); ++i) {
    TROUPE_ASSIGN_OR_RETURN(args[i].node,
                            add_port("_Arg", i, setup.input_types[i], {}));
  }
  TROUPE_ASSIGN_OR_RETURN(
      Node * call, body.AddNode({setup.name, setup.op, args, setup.attrs}));
  for (int i = 0; i < std::ssize(setup.output_types); ++i)
    TROUPE_RETURN_IF_ERROR(
        add_port("_Retval", i, setup.output_types[i], {{call, i}}).status());
  return body;
}

// XlaCallModule outside any group, which is to say on a CPU worker.
class SavedModuleKernel final : public Kernel {
 public:
  SavedModuleKernel(std::shared_ptr<PluginCpu> owner,
                    std::shared_ptr<DeviceGroup> group, FunctionSource& source)
      : owner_(std::move(owner)),
        device_(group->device()),
        inner_(std::move(group), source, "") {}

  absl::Status Compute(KernelContext& context) override {
    std::vector<Tensor> inputs(context.num_inputs());
    std::vector<KernelContext::Input> slots;
    for (int i = 0; i < context.num_inputs(); ++i) {
      inputs[i] = context.TakeInput(i);
      slots.push_back({&inputs[i], /*last_use=*/true});
      // Weights are used where they are, and not copied for every call.
      if (owner_ != nullptr && !inputs[i].IsVolatile()) {
        TROUPE_ASSIGN_OR_RETURN(inputs[i], device_.Upload(inputs[i], true));
      }
    }
    KernelContext shared = context.WithInputs(slots);
    absl::Status status = inner_.Compute(shared);
    for (Tensor& output : OutputsOf(context)) {
      if (status.ok()) status = ToHost(output);
    }
    if (!status.ok()) ResetAll(OutputsOf(context));
    return status;
  }

 private:
  const std::shared_ptr<PluginCpu> owner_;  // Of the device, or null.
  PjrtDevice& device_;
  GroupKernel inner_;
};

absl::StatusOr<std::unique_ptr<Kernel>> MakeSavedModuleKernel(
    KernelSetup& setup) {
  if (setup.functions == nullptr)
    return FailedPrecondition(setup.op, " runs only in a plan");
  const Program& program = setup.functions->program;
  std::shared_ptr<PluginCpu> owner;
  auto* device = dynamic_cast<PjrtDevice*>(program.device);
  if (device == nullptr) {
    // TensorFlow's containers cannot start with an underscore.
    TROUPE_ASSIGN_OR_RETURN(
        owner,
        setup.environment.resources->FindOrCreate<PluginCpu>("_pjrt", "cpu"));
    TROUPE_ASSIGN_OR_RETURN(device,
                            owner->Open(setup.environment.device->kernels()));
  }
  TROUPE_ASSIGN_OR_RETURN(Graph body, BodyAround(setup));
  return std::make_unique<SavedModuleKernel>(
      std::move(owner),
      std::make_shared<DeviceGroup>(setup.name, std::move(body),
                                    program.functions, *device),
      *setup.functions);
}

}  // namespace

void AddGroupKernels(KernelRegistry& kernels) {
  kernels.Add("_DeviceGroup", MakeGroupKernel);
  kernels.Add("XlaCallModule", MakeSavedModuleKernel);
}

}  // namespace troupe
