// A group of ops on an accelerator, and the modules that it has been compiled
// to for the inputs that it has seen.
#ifndef TROUPE_RUNTIME_EXECUTOR_GROUPS_DEVICE_GROUP_H_
#define TROUPE_RUNTIME_EXECUTOR_GROUPS_DEVICE_GROUP_H_

#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/device/resource.h"
#include "runtime/executor/program.h"
#include "runtime/pjrt/pjrt_device.h"
#include "runtime/stablehlo/translate.h"

namespace troupe {

class Variable;

// If the program's device is an accelerator, gathers the ops of its graph and
// of its functions into groups. The program must then stay where it is.
absl::Status GroupForDevice(Program& program, bool is_partial);

// What a group is given in one run.
struct GroupArguments {
  // Looks at the variables that `tensors` are the handles of.
  void Describe();

  std::vector<Tensor> tensors;
  std::vector<Variable*> variables;  // Null for an input that names none.
  std::vector<hlo::GroupInput> inputs;
};

// How a group runs for some arguments. It never changes once it is made.
struct GroupVariant {
  // If some ops were refused: the group as smaller groups and the host's ops.
  const Graph* regrouped = nullptr;

  hlo::Module module;
  std::shared_ptr<Compilation> compilation;  // Null if there is no text.
  // By parameter: the device's copy, if it is a constant.
  std::vector<std::shared_ptr<const Tensor>> constants;

  // It holds for these inputs, whose elements matter where they are given.
  std::vector<hlo::GroupInput> inputs;
};

// All runs of a plan share it, through an attribute of its node. Thread-safe.
class DeviceGroup final : public Resource {
 public:
  // The most variants that a group keeps. The one used least lately goes first.
  static constexpr size_t kMostVariants = 32;

  // `functions` and `device` must outlive it. `is_for_device` marks the outputs
  // that another group may use.
  DeviceGroup(std::string name, Graph body, const hlo::Functions& functions,
              PjrtDevice& device, std::vector<bool> is_for_device = {});

  // That of a `_DeviceGroup` node; null if no pass made the node.
  static std::shared_ptr<DeviceGroup> Of(const Attributes& attrs);

  const Graph& body() const { return body_; }
  PjrtDevice& device() const { return device_; }
  bool IsForDevice(size_t output) const {
    return output < is_for_device_.size() && is_for_device_[output];
  }
  void Clear() override {}

  // Its module may still be compiling.
  absl::StatusOr<std::shared_ptr<const GroupVariant>> VariantFor(
      GroupArguments& arguments);

  // Call this when the host has done without an error what a check of `failed`
  // kept from the device. If that is common, the node stays on the host, so
  // that the rest of the group need not.
  absl::Status NoteRunOnHost(const Node& failed);

 private:
  std::shared_ptr<const GroupVariant> Find(const GroupArguments& arguments)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<GroupVariant> Translate(const GroupArguments& arguments,
                                         bool may_specialize);
  absl::StatusOr<const Graph*> Regrouped(hlo::Refusals refusals);
  hlo::Refusals RefuseAll(const std::string& reason) const;

  const Graph body_;
  const hlo::Functions& functions_;
  PjrtDevice& device_;
  const std::vector<bool> is_for_device_;
  std::vector<bool> is_constant_;  // By input.
  // It has no product and no state, so it is not worth many compilations.
  bool is_light_ = true;

  Mutex mutex_;
  // The one used last comes first.
  std::list<std::shared_ptr<const GroupVariant>> variants_
      ABSL_GUARDED_BY(mutex_);
  // If set, it takes the place of them all.
  std::shared_ptr<const GroupVariant> divided_ ABSL_GUARDED_BY(mutex_);
  int64_t runs_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t runs_on_host_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t variants_made_ ABSL_GUARDED_BY(mutex_) = 0;
  // By the names of the refused nodes. Traces point into these, so they stay.
  std::map<std::vector<std::string>, Graph> regrouped_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_GROUPS_DEVICE_GROUP_H_
