#ifndef TROUPE_CLIENT_CPP_EAGER_CONTEXT_H_
#define TROUPE_CLIENT_CPP_EAGER_CONTEXT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/mutex.h"
#include "runtime/graph/graph.h"

namespace troupe {

class CustomOps;
class LeasedPlan;

// An op or a graph that is bound to its kernels. It may outlive its context.
// Many threads may run it at once.
class EagerOp {
 public:
  EagerOp(std::shared_ptr<LeasedPlan> plan, std::vector<DType> input_types,
          std::vector<DType> output_types)
      : plan_(std::move(plan)),
        input_types_(std::move(input_types)),
        output_types_(std::move(output_types)) {}

  const std::vector<DType>& input_types() const { return input_types_; }
  const std::vector<DType>& output_types() const { return output_types_; }

  // Runs on the caller's thread. An output may share its elements with an
  // input, a constant or a variable: write to it only if IsSoleOwner().
  absl::StatusOr<std::vector<Tensor>> Run(absl::Span<const Tensor> inputs,
                                          const StopSignal& stop = {}) const;

 private:
  std::shared_ptr<LeasedPlan> plan_;
  std::vector<DType> input_types_;
  std::vector<DType> output_types_;
};

// Runs ops one at a time on a device in this process, with no cluster. All that
// it runs shares one set of variables. Thread-safe.
class EagerContext {
 public:
  static constexpr char kDeviceName[] =
      "/job:localhost/replica:0/task:0/device:CPU:0";

  struct Options {
    int threads = 0;           // Zero: one for each core.
    int64_t memory_limit = 0;  // In bytes. Zero: all that it may use.
    std::shared_ptr<const CustomOps> custom_ops;
  };

  explicit EagerContext(const Options& options);

  // Runs an op or a function. Type and count attributes are worked out from the
  // inputs, and defaults restored.
  absl::StatusOr<std::vector<Tensor>> Execute(const std::string& op,
                                              absl::Span<const Tensor> inputs,
                                              const Attributes& attrs = {},
                                              const StopSignal& stop = {});

  // The first half of Execute, from a cache. A seeded random op goes on with
  // its stream for as long as the cache has it. A `stop` that fires ends the
  // binding after the pass that is under way.
  absl::StatusOr<std::shared_ptr<const EagerOp>> Prepare(
      const std::string& op, const std::vector<DType>& input_types,
      const Attributes& attrs, const StopSignal& stop = {});

  // An empty graph that knows this context's ops and functions.
  Graph NewGraph() const;

  // Binds a graph from NewGraph, uncached. Its `inputs` are the outputs of
  // Placeholder nodes. It runs what `outputs` and `targets` need. Nodes of the
  // same name share their state in all of the context's graphs.
  absl::StatusOr<std::shared_ptr<const EagerOp>> Compile(
      Graph graph, const std::vector<Output>& inputs,
      const std::vector<Output>& outputs, std::vector<Node*> targets = {},
      const StopSignal& stop = {});

  // The signature of an op or a function, or NOT_FOUND.
  absl::StatusOr<std::shared_ptr<const OpSchema>> FindSchema(
      const std::string& op) const;

  // A function can be executed by its name, and called by If, While and the
  // call ops.
  absl::Status AddFunction(const pb::FunctionDef& definition);
  absl::Status RemoveFunction(const std::string& name);
  // Null if there is none.
  std::shared_ptr<const pb::FunctionDef> FindFunction(
      const std::string& name) const;

  void ClearCache();

 private:
  struct Environment;
  using Cache =
      absl::flat_hash_map<std::string, std::shared_ptr<const EagerOp>>;

  const std::shared_ptr<Environment> environment_;
  mutable Mutex mutex_;
  FunctionLibrary functions_ ABSL_GUARDED_BY(mutex_);
  Cache stateless_ops_ ABSL_GUARDED_BY(mutex_);  // Emptied when it grows large.
  Cache stateful_ops_ ABSL_GUARDED_BY(mutex_);
  int64_t prepared_count_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_CPP_EAGER_CONTEXT_H_
