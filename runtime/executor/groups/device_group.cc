#include "runtime/executor/groups/device_group.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/graph/traversal.h"
#include "runtime/kernels/state/variable.h"
#include "runtime/stablehlo/group/group.h"

namespace troupe {
namespace {

constexpr char kGroupAttr[] = "_group";

// Past this many variants that differ only in their inputs' elements, the ops
// that need those elements run on the host.
constexpr int64_t kMostOfOneShape = 8;
// Past this many variants, a light group runs new shapes on the host.
constexpr int64_t kMostWhenLight = 16;
constexpr size_t kMostRegroupings = 64;
// A group is divided when failed checks have sent this many of its runs to the
// host, and one in so many.
constexpr int64_t kLeastRunsOnHost = 3;
constexpr int64_t kRunsForEachOnHost = 100;

bool MayPassToDevice(const Node& node) {
  const OpTraits& traits = node.traits();
  return traits.runs_module || traits.forwards ||
         traits.calls != Calls::kNothing || node.role == NodeRole::kEnter ||
         node.role == NodeRole::kSwitch;
}

absl::StatusOr<Graph> WithGroups(const Graph& graph,
                                 const hlo::GroupOptions& options,
                                 PjrtDevice& device) {
  TROUPE_ASSIGN_OR_RETURN(hlo::GroupedGraph grouped,
                          hlo::GroupOps(graph, options));
  const auto consumers = ConsumersOf(grouped.graph);
  for (hlo::Group& group : grouped.groups) {
    std::vector<bool> is_for_device(group.node->output_types.size());
    for (const auto& [user, input] : consumers[group.node->id]) {
      if (input != Consumer::kControl && MayPassToDevice(*user))
        is_for_device[user->inputs[input].index] = true;
    }
    const ResourcePtr shared = std::make_shared<DeviceGroup>(
        group.node->name, std::move(group.body), *options.functions, device,
        std::move(is_for_device));
    group.node->attrs.Set(kGroupAttr,
                          AttrValue::OfTensor(Tensor::Scalar(shared)));
  }
  return std::move(grouped.graph);
}

bool HaveSameTypes(const std::vector<hlo::GroupInput>& a,
                   const std::vector<hlo::GroupInput>& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x.type == y.type && x.variable == y.variable;
  });
}

// A variant may need the elements of a tensor that an earlier group computed.
bool HasElements(Tensor tensor, const Tensor& elements) {
  return ToHost(tensor).ok() &&
         std::memcmp(tensor.raw(), elements.raw(), elements.bytes()) == 0;
}

}  // namespace

absl::Status GroupForDevice(Program& program, bool is_partial) {
  auto* device = dynamic_cast<PjrtDevice*>(program.device);
  if (device == nullptr) return absl::OkStatus();
  for (const auto& [name, body] : program.functions) {
    TROUPE_ASSIGN_OR_RETURN(Graph grouped,
                            WithGroups(body, {&program.functions}, *device));
    program.grouped_functions.emplace(name, std::move(grouped));
  }
  TROUPE_ASSIGN_OR_RETURN(
      program.graph,
      WithGroups(program.graph,
                 {.functions = &program.functions, .is_partial = is_partial},
                 *device));
  return absl::OkStatus();
}

void GroupArguments::Describe() {
  variables.resize(tensors.size());
  inputs.resize(tensors.size());
  absl::flat_hash_map<const Variable*, int> first_naming;
  for (int i = 0; i < std::ssize(tensors); ++i) {
    Variable* variable = variables[i] =
        dynamic_cast<Variable*>(ResourceOf(tensors[i]));
    inputs[i] = {TensorType::Of(tensors[i])};
    if (variable == nullptr) continue;
    inputs[i].variable = first_naming.try_emplace(variable, i).first->second;
    const LockGuard hold(*variable);
    const Tensor& value = variable->Held();
    inputs[i].type = value.has_value() ? TensorType::Of(value) : TensorType();
  }
}

DeviceGroup::DeviceGroup(std::string name, Graph body,
                         const hlo::Functions& functions, PjrtDevice& device,
                         std::vector<bool> is_for_device)
    : Resource(std::move(name)),
      body_(std::move(body)),
      functions_(functions),
      device_(device),
      is_for_device_(std::move(is_for_device)) {
  for (const auto& node : body_.nodes()) {
    const OpTraits& traits = node->traits();
    if (traits.cost == OpCost::kProduct || traits.calls != Calls::kNothing ||
        traits.runs_module || traits.reads != Reads::kNothing ||
        traits.writes != Writes::kNothing)
      is_light_ = false;
    if (node->role != NodeRole::kArg) continue;
    const auto index = static_cast<size_t>(node->attrs.Int("index"));
    is_constant_.resize(std::max(is_constant_.size(), index + 1));
    is_constant_[index] = node->attrs.Bool(hlo::kConstantArgAttr);
  }
}

std::shared_ptr<DeviceGroup> DeviceGroup::Of(const Attributes& attrs) {
  const Tensor handle = attrs.TensorValue(kGroupAttr);
  if (!handle.has_value() || ResourceOf(handle) == nullptr) return nullptr;
  return std::dynamic_pointer_cast<DeviceGroup>(handle.scalar<ResourcePtr>());
}

absl::StatusOr<std::shared_ptr<const GroupVariant>> DeviceGroup::VariantFor(
    GroupArguments& arguments) {
  arguments.Describe();
  LockGuard hold(mutex_);
  ++runs_;
  if (divided_ != nullptr) return divided_;
  if (auto known = Find(arguments)) return known;
  const bool gives_up = is_light_ && variants_made_ >= kMostWhenLight;
  const bool may_specialize =
      std::ranges::count_if(variants_, [&](const auto& variant) {
        return HaveSameTypes(variant->inputs, arguments.inputs);
      }) < kMostOfOneShape;
  hold.unlock();

  if (gives_up) {
    TROUPE_ASSIGN_OR_RETURN(const Graph* on_host,
                            Regrouped(RefuseAll("its shapes keep changing")));
    return std::make_shared<GroupVariant>(GroupVariant{on_host});
  }
  TROUPE_ASSIGN_OR_RETURN(GroupVariant variant,
                          Translate(arguments, may_specialize));
  std::shared_ptr<const GroupVariant> dropped;  // Freed outside the lock.
  const LockGuard hold_again(mutex_);
  // Another run may have made the same meanwhile.
  if (auto known = Find(arguments)) return known;
  ++variants_made_;
  variants_.push_front(std::make_shared<GroupVariant>(std::move(variant)));
  if (variants_.size() > kMostVariants) {
    dropped = std::move(variants_.back());
    variants_.pop_back();
  }
  return variants_.front();
}

absl::Status DeviceGroup::NoteRunOnHost(const Node& failed) {
  LockGuard hold(mutex_);
  if (++runs_on_host_ < std::max(kLeastRunsOnHost, runs_ / kRunsForEachOnHost))
    return absl::OkStatus();
  hold.unlock();
  TROUPE_ASSIGN_OR_RETURN(
      const Graph* divided,
      Regrouped(
          {{failed.name,
            "the device could not give TensorFlow's result for its values"}}));
  const LockGuard hold_again(mutex_);
  divided_ = std::make_shared<GroupVariant>(GroupVariant{divided});
  variants_.clear();
  return absl::OkStatus();
}

std::shared_ptr<const GroupVariant> DeviceGroup::Find(
    const GroupArguments& arguments) {
  const auto found = std::ranges::find_if(variants_, [&](const auto& variant) {
    if (!HaveSameTypes(variant->inputs, arguments.inputs)) return false;
    for (size_t i = 0; i < variant->inputs.size(); ++i) {
      const Tensor& elements = variant->inputs[i].elements;
      if (elements.has_value() && !HasElements(arguments.tensors[i], elements))
        return false;
    }
    return true;
  });
  if (found == variants_.end()) return nullptr;
  // A compilation may have failed for want of memory, so it is tried again.
  if ((*found)->compilation != nullptr && (*found)->compilation->HasFailed()) {
    variants_.erase(found);
    --variants_made_;
    return nullptr;
  }
  variants_.splice(variants_.begin(), variants_, found);
  return variants_.front();
}

absl::StatusOr<GroupVariant> DeviceGroup::Translate(
    const GroupArguments& arguments, bool may_specialize) {
  std::vector<hlo::GroupInput> inputs = arguments.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    hlo::GroupInput& input = inputs[i];
    input.is_constant = i < is_constant_.size() && is_constant_[i];
    if (input.variable || !IsPlain(input.type.dtype) ||
        (!input.is_constant && input.type.size() > hlo::kMostDecidingElements))
      continue;
    input.elements = arguments.tensors[i];
    TROUPE_RETURN_IF_ERROR(ToHost(input.elements));
  }
  TROUPE_ASSIGN_OR_RETURN(
      hlo::Translation translation,
      hlo::Translate(body_, inputs,
                     {&functions_, &device_.host().kernels(),
                      device_.platform(), may_specialize}));
  GroupVariant variant = {.inputs = arguments.inputs};
  for (const int input : translation.deciding_inputs) {
    TROUPE_ASSIGN_OR_RETURN(variant.inputs[input].elements,
                            inputs[input].elements.Clone());
  }
  if (!translation.refusals.empty()) {
    TROUPE_ASSIGN_OR_RETURN(variant.regrouped,
                            Regrouped(std::move(translation.refusals)));
    return variant;
  }
  variant.module = std::move(translation.module);
  if (variant.module.text.empty()) return variant;
  variant.compilation =
      device_.compiler().Start(std::exchange(variant.module.text, {}));
  for (const hlo::Source& parameter : variant.module.parameters) {
    std::shared_ptr<const Tensor>& constant = variant.constants.emplace_back();
    if (parameter.kind != hlo::Source::Kind::kConstant) continue;
    TROUPE_ASSIGN_OR_RETURN(constant, device_.Resident(parameter.constant));
  }
  return variant;
}

absl::StatusOr<const Graph*> DeviceGroup::Regrouped(hlo::Refusals refusals) {
  const auto names_of = [](const hlo::Refusals& refused) {
    std::vector<std::string> names;
    for (const auto& [name, reason] : refused) names.push_back(name);
    return names;
  };
  const LockGuard hold(mutex_);
  if (regrouped_.size() >= kMostRegroupings &&
      !regrouped_.contains(names_of(refusals)))
    refusals = RefuseAll("what can be translated keeps changing");
  std::vector<std::string> names = names_of(refusals);
  if (const auto known = regrouped_.find(names); known != regrouped_.end())
    return &known->second;
  TROUPE_ASSIGN_OR_RETURN(
      Graph graph,
      WithGroups(body_, {&functions_, std::move(refusals)}, device_));
  return &regrouped_.emplace(std::move(names), std::move(graph)).first->second;
}

hlo::Refusals DeviceGroup::RefuseAll(const std::string& reason) const {
  hlo::Refusals refusals;
  for (const auto& node : body_.nodes()) refusals[node->name] = reason;
  return refusals;
}

}  // namespace troupe
