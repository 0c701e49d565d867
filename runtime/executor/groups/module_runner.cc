#include "runtime/executor/groups/module_runner.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "runtime/kernels/state/variable.h"

namespace troupe {

using SourceKind = hlo::Source::Kind;

// One run of a module.
class ModuleRunner::Pass {
 public:
  Pass(ModuleRunner& runner, const GroupVariant& variant,
       const GroupArguments& arguments, KernelContext& context)
      : runner_(runner),
        device_(runner.group_.device()),
        variant_(variant),
        module_(variant.module),
        arguments_(arguments),
        context_(context),
        is_updated_(arguments.tensors.size()),
        parameters_(module_.parameters.size()) {
    for (const hlo::Module::Update& update : module_.updates)
      is_updated_[update.variable] = true;
  }

  absl::StatusOr<Outcome> Run() {
    const absl::Status status =
        variant_.compilation != nullptr ? Compute() : OnlyAssign();
    if (outcome_ == Outcome::kDone) {
      TROUPE_RETURN_IF_ERROR(status);
    } else {
      for (size_t i = starts_.size(); i-- > 0;)
        streams_[i]->GiveBack(starts_[i], module_.draws[i].blocks);
    }
    return outcome_;
  }

 private:
  absl::Status OnlyAssign() {
    is_updated_.assign(is_updated_.size(),
                       false);  // No lock is held throughout.
    TROUPE_RETURN_IF_ERROR(Draw());
    TROUPE_RETURN_IF_ERROR(SetOutputs(/*computed=*/false));
    std::vector<Tensor> values;
    for (const hlo::Module::Update& update : module_.updates) {
      TROUPE_ASSIGN_OR_RETURN(values.emplace_back(),
                              Fetch(update.value, false));
    }
    for (size_t i = 0; i < values.size(); ++i)
      TROUPE_RETURN_IF_ERROR(
          arguments_.variables[module_.updates[i].variable]->Assign(
              std::move(values[i]), false, context_.device().allocator()));
    return absl::OkStatus();
  }

  absl::Status Compute() {
    TROUPE_ASSIGN_OR_RETURN(PluginExecutable * executable,
                            variant_.compilation->Await(context_.stop()));
    TROUPE_RETURN_IF_ERROR(Draw());
    // No lock is held meanwhile, so these go up while an earlier run computes.
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const hlo::Source& source = module_.parameters[i];
      if (IsUpdated(source)) continue;
      TROUPE_ASSIGN_OR_RETURN(parameters_[i], variant_.constants[i] != nullptr
                                                  ? *variant_.constants[i]
                                                  : Fetch(source, true));
    }
    TROUPE_RETURN_IF_ERROR(SetOutputs(/*computed=*/false));
    TROUPE_RETURN_IF_ERROR(Launch(*executable));
    parameters_.clear();
    // What is not held here can be donated to a run that starts meanwhile.
    TROUPE_RETURN_IF_ERROR(SetOutputs(/*computed=*/true));
    const int awaited = module_.passed.value_or(0);
    Tensor signal = results_.empty() ? Tensor() : results_[awaited];
    Tensor verdicts = module_.passed ? results_[module_.verdicts] : Tensor();
    results_.clear();
    for (IdleWork* work : runner_.source_.idle_work) work->Do();
    if (!signal.has_value()) return absl::OkStatus();
    TROUPE_RETURN_IF_ERROR(device_.Await(signal, context_.stop()));
    if (!module_.passed) return absl::OkStatus();
    TROUPE_RETURN_IF_ERROR(ToHost(signal));
    if (signal.scalar<bool>()) return absl::OkStatus();
    TROUPE_RETURN_IF_ERROR(ToHost(verdicts));
    const absl::Span<const bool> each = std::as_const(verdicts).flat<bool>();
    runner_.failed_ =
        module_.checked[std::ranges::min_element(each) - each.begin()];
    outcome_ = Outcome::kCheckFailed;
    return absl::OkStatus();
  }

  // The variables that it updates are locked only until the device has the
  // work. They then hold its results, on which the next run's work queues.
  absl::Status Launch(PluginExecutable& executable) {
    std::vector<Variable*> locked;
    for (const hlo::Module::Update& update : module_.updates)
      locked.push_back(arguments_.variables[update.variable]);
    std::ranges::sort(locked, std::less());
    for (Variable* variable : locked) variable->lock();
    const absl::Cleanup unlock = [&] {
      for (Variable* variable : locked) variable->unlock();
    };
    for (const hlo::Module::Update& update : module_.updates)
      TROUPE_RETURN_IF_ERROR(CheckUnchanged(update.variable));
    std::vector<const Tensor*> parameters;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const hlo::Source& source = module_.parameters[i];
      Tensor& parameter = IsUpdated(source)
                              ? arguments_.variables[source.index]->Held()
                              : parameters_[i];
      TROUPE_RETURN_IF_ERROR(device_.MoveHere(parameter));
      parameters.push_back(&parameter);
    }
    for (int i = 0; i < std::ssize(module_.outputs); ++i) {
      if (IsUpdated(module_.outputs[i]))
        context_.SetOutput(
            i, arguments_.variables[module_.outputs[i].index]->Held());
    }
    TROUPE_ASSIGN_OR_RETURN(
        results_, device_.Launch(executable, parameters, module_.aliased,
                                 module_.results));
    for (const hlo::Module::Update& update : module_.updates)
      arguments_.variables[update.variable]->Held() =
          results_[update.value.index];
    return absl::OkStatus();
  }

  absl::Status Draw() {
    for (const hlo::Module::Draw& draw : module_.draws) {
      TROUPE_ASSIGN_OR_RETURN(const RandomSource* stream,
                              runner_.StreamOf(*draw.node));
      TROUPE_ASSIGN_OR_RETURN(const Philox start,
                              stream->Reserve(context_, draw.blocks));
      streams_.push_back(stream);
      starts_.push_back(start);
    }
    return absl::OkStatus();
  }

  bool IsUpdated(const hlo::Source& source) const {
    return source.kind == SourceKind::kVariable && is_updated_[source.index];
  }

  // The variable's lock must be held.
  absl::Status CheckUnchanged(int input) {
    const Tensor& value = arguments_.variables[input]->Held();
    if ((value.has_value() ? TensorType::Of(value) : TensorType()) ==
        variant_.inputs[input].type)
      return absl::OkStatus();
    outcome_ = Outcome::kStale;
    return absl::AbortedError("");
  }

  // A variable that goes `to_device` stays there.
  absl::StatusOr<Tensor> Fetch(const hlo::Source& source, bool to_device) {
    Tensor tensor = source.constant;
    if (source.kind == SourceKind::kResult) return results_[source.index];
    if (source.kind == SourceKind::kVariable) {
      Variable& variable = *arguments_.variables[source.index];
      const LockGuard hold(variable);
      TROUPE_RETURN_IF_ERROR(CheckUnchanged(source.index));
      if (to_device) TROUPE_RETURN_IF_ERROR(device_.MoveHere(variable.Held()));
      return variable.Held();
    }
    if (source.kind == SourceKind::kInput)
      tensor = arguments_.tensors[source.index];
    if (source.kind == SourceKind::kDraw) {
      const Philox& start = starts_[source.index];
      tensor = Tensor::Vector<uint64_t>(
          {start.key, start.counter_low(), start.counter_high()});
    }
    if (to_device) TROUPE_RETURN_IF_ERROR(device_.MoveHere(tensor));
    return tensor;
  }

  absl::Status SetOutputs(bool computed) {
    for (int i = 0; i < std::ssize(module_.outputs); ++i) {
      const hlo::Source& source = module_.outputs[i];
      if ((source.kind == SourceKind::kResult) != computed || IsUpdated(source))
        continue;
      // Or else the group that uses a variable would upload it in every run.
      const bool moves =
          source.kind == SourceKind::kVariable && runner_.group_.IsForDevice(i);
      TROUPE_ASSIGN_OR_RETURN(context_.output(i), Fetch(source, moves));
    }
    return absl::OkStatus();
  }

  ModuleRunner& runner_;
  PjrtDevice& device_;
  const GroupVariant& variant_;
  const hlo::Module& module_;
  const GroupArguments& arguments_;
  KernelContext& context_;
  std::vector<bool> is_updated_;              // By input.
  std::vector<const RandomSource*> streams_;  // These two are by draw.
  std::vector<Philox> starts_;
  std::vector<Tensor> parameters_;
  std::vector<Tensor> results_;
  Outcome outcome_ = Outcome::kDone;
};

absl::StatusOr<ModuleRunner::Outcome> ModuleRunner::Run(
    const GroupVariant& variant, const GroupArguments& arguments,
    KernelContext& context) {
  return Pass(*this, variant, arguments, context).Run();
}

absl::StatusOr<const RandomSource*> ModuleRunner::StreamOf(const Node& node) {
  if (const auto known = streams_.find(&node); known != streams_.end())
    return &known->second;
  KernelSetup setup = {.name = scope_ + node.name,
                       .attrs = node.attrs,
                       .environment = source_.program.environment};
  RandomSource stream(setup, RandomSource::Kind::kStateful, 0);
  TROUPE_RETURN_IF_ERROR(setup.status);
  return &streams_.emplace(&node, std::move(stream)).first->second;
}

}  // namespace troupe
