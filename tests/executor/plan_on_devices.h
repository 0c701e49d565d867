#ifndef TROUPE_TESTS_EXECUTOR_PLAN_ON_DEVICES_H_
#define TROUPE_TESTS_EXECUTOR_PLAN_ON_DEVICES_H_

#include <memory>
#include <string>
#include <vector>

#include "partition/make_plan.h"
#include "runtime/device/file_access.h"
#include "runtime/device/resource.h"
#include "runtime/executor/custom_op_registry.h"
#include "runtime/executor/program.h"
#include "runtime/graph/codec/import.h"
#include "tests/support/opaque_device.h"
#include "tests/support/random_graph.h"

namespace troupe {

// A plan's programs on devices of their own, with no actor.
class PlanOnDevices {
 public:
  struct Part {
    Part(const KernelRegistry& kernels, int64_t memory_limit)
        : device(kernels, {.memory_limit = memory_limit}) {}

    OpaqueDevice device;
    ResourceStore resources;
    FileAccess files;
    KeptValues kept;
    std::shared_ptr<Program> program = std::make_shared<Program>();
  };

  // With no tasks, it is one leased partition.
  PlanOnDevices(const pb::GraphDef& graph,
                const std::vector<std::string>& feeds,
                const std::vector<std::string>& fetches, int tasks,
                int64_t memory_limit = 0)
      : memory_limit_(memory_limit) {
    ops_.Add(RandomGraph::kFaultPoint, RandomGraph::FaultPointKernel())
        .IgnoreError();
    std::vector<DeviceInfo> devices;
    for (int task = 0; task < std::max(tasks, 1); ++task)
      devices.push_back(
          {absl::StrCat("/job:worker/replica:0/task:", task, "/device:CPU:0")});
    PlanSettings settings = {.kernels = &ops_.kernels(), .optimize = false};
    if (tasks == 0) settings.leasable_devices = {devices[0].name};
    SessionGraph session(ops_.ops(), DeviceSet(devices), false);
    Check(session.Extend(graph));
    pb::CallableOptions options;
    options.mutable_feed()->Add(feeds.begin(), feeds.end());
    options.mutable_fetch()->Add(fetches.begin(), fetches.end());
    plan = MakePlan(session, options, settings).value();
    for (int i = 0; i < plan.partition_size(); ++i)
      Load(plan.partition(i), plan.interface().worker(i).device());
  }

  // For a RandomGraph.
  PlanOnDevices(const RandomGraph& drawn, int tasks, int64_t memory_limit = 0)
      : PlanOnDevices(tasks == 0 ? drawn.Unplaced() : drawn.graph(),
                      {"x", "fault"}, drawn.fetches(), tasks, memory_limit) {}

  static std::vector<Tensor> Feeds(float x, int fault = 0) {
    return {Tensor::Vector<float>({x, 0.5F, -x, 2}),
            Tensor::Scalar(static_cast<float>(fault))};
  }

  static std::vector<float> Values(std::vector<Tensor> tensors) {
    std::vector<float> values;
    for (Tensor& tensor : tensors) {
      Check(ToHost(tensor));
      values.insert(values.end(), tensor.data<float>(),
                    tensor.data<float>() + tensor.size());
    }
    return values;
  }

  // What a RandomGraph gives on one device.
  static std::vector<float> Expected(const RandomGraph& drawn, float x) {
    const PlanOnDevices whole(drawn, 0);
    const Program& program = *whole.parts[0]->program;
    FunctionSource source(program);
    std::vector<Tensor> feeds = Feeds(x);
    std::vector<Tensor> fetches(drawn.fetches().size());
    Check(source.Bind(program.graph)
              .value()
              ->Call(absl::MakeSpan(feeds), absl::MakeSpan(fetches)));
    return Values(fetches);
  }

  int64_t bytes_in_use() const {
    int64_t bytes = 0;
    for (const auto& part : parts) bytes += part->device.bytes_in_use();
    return bytes;
  }

 private:
  const int64_t memory_limit_;
  CustomOps ops_;  // Before the parts, which use it.

 public:
  pb::Plan plan;
  std::vector<std::unique_ptr<Part>> parts;

 private:
  static void Check(const absl::Status& status) {
    if (!status.ok()) throw std::runtime_error(status.ToString());
  }

  void Load(const pb::Partition& partition, const std::string& device_name) {
    Part& part = *parts.emplace_back(
        std::make_unique<Part>(ops_.kernels(), memory_limit_));
    Program& program = *part.program;
    program.device_name = device_name;
    program.graph = Graph(ops_.ops());
    program.device = &part.device;
    program.environment = {&part.device.host(), &part.resources, &part.files};
    program.kept = &part.kept;
    Check(ExtendGraph(partition.graph(), program.graph));
    for (const auto& [name, body] : partition.function())
      Check(ExtendGraph(
          body,
          program.functions.emplace(name, Graph(ops_.ops())).first->second));
  }
};

}  // namespace troupe

#endif  // TROUPE_TESTS_EXECUTOR_PLAN_ON_DEVICES_H_
