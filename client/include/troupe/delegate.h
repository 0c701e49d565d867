// For a program with an interpreter or a solver of its own, which hands parts
// of its work to Troupe. docs/embedding.md is the guide.
#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_DELEGATE_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_DELEGATE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "runtime/core/attributes.h"
#include "runtime/core/cancellation.h"

namespace troupe {

class CustomOps;
class EagerOp;

// The address of whatever in the host numbers its tensors and nodes, such as an
// interpreter. It serves only as a key.
using HostContext = const void*;

// One of the host's nodes, with its tensors by the host's numbers.
struct HostNode {
  int index = 0;
  std::string op;  // An op, or a registered function.
  std::vector<int> inputs;
  std::vector<int> outputs;
  Attributes attrs;  // Those that inputs and defaults do not decide.
};

// Some of the host's nodes, in an order in which they could run. Nodes with
// side effects always run, and keep that order.
struct HostGraph {
  struct Input {
    int tensor = 0;
    DType dtype = DType::kInvalid;
  };

  std::string name;  // Needed only to register it as a function.
  std::vector<Input> inputs;
  std::vector<HostNode> nodes;
  std::vector<int> outputs;
};

// A function that the host computes itself. Runs on several threads call it at
// once.
struct HostRoutine {
  std::string name;
  std::vector<DType> input_types;
  std::vector<DType> output_types;
  std::function<absl::StatusOr<std::vector<Tensor>>(absl::Span<const Tensor>)>
      run;
};

// From the host's number for a tensor to its value. Tensor::Borrow puts the
// host's own memory here without a copy.
using BufferMap = std::map<int, Tensor>;

// From the host's number for a tensor to the last node that reads it. A tensor
// that is not listed stays until its context is forgotten.
using ReleaseMap = std::map<int, int>;

struct DelegateOptions {
  int threads = 1;           // One creates no threads. Zero: one for each core.
  int64_t memory_limit = 0;  // In bytes. Zero: the machine's memory.
  std::shared_ptr<const CustomOps> custom_ops;
};

// Runs ops on the caller's thread, with one set of variables and functions for
// all host contexts. Thread-safe, but one thread at a time may use a context.
class Delegate {
 public:
  // A run of the host's nodes, bound as one callable.
  class Segment {
   private:
    friend class Delegate;

    std::shared_ptr<const EagerOp> op_;
    std::vector<int> inputs_;
    std::vector<int> outputs_;
    std::vector<std::pair<int, int>> uses_;  // Tensor and node.
  };

  // Says which of the host's subgraphs and routines become functions, by name.
  using Selector = std::function<bool(const std::string& name)>;

  Delegate();
  ~Delegate();

  // Creates the engine. Once that has succeeded, later calls do nothing. Until
  // then, all that runs or registers is FAILED_PRECONDITION.
  absl::Status Prepare(const DelegateOptions& options = {});
  bool prepared() const;

  // Cancelling `token` ends what is running, and refuses what comes later. It
  // must outlive those runs. Null removes it.
  void SetCancellation(const CancellationToken* token) {
    cancellation_ = token;
  }

  // Runs one op or function. An output may share its elements with an input, a
  // constant or a variable: write to it only if IsSoleOwner().
  absl::StatusOr<std::vector<Tensor>> Execute(const std::string& op,
                                              absl::Span<const Tensor> inputs,
                                              const Attributes& attrs = {});

  // Runs one node on the context's buffer map, then frees the tensors that the
  // release map gives to it.
  absl::Status Invoke(HostContext context, const HostNode& node);

  // The same for many nodes. Only the graph's outputs enter the buffer map.
  absl::StatusOr<Segment> Compile(const HostGraph& graph);
  absl::Status Invoke(HostContext context, const Segment& segment);

  // Makes functions that Execute, host nodes, If, While and the call ops can
  // invoke by name. A subgraph that has a function as an op comes after it. A
  // null selector takes all.
  absl::Status RegisterFunctions(absl::Span<const HostGraph> subgraphs,
                                 const Selector& selector = nullptr);
  absl::Status RegisterRoutines(absl::Span<const HostRoutine> routines,
                                const Selector& selector = nullptr);

  // Empty at first, and valid until the context is forgotten.
  BufferMap& GetBufferMap(HostContext context) {
    return StateOf(context).buffers;
  }
  ReleaseMap& GetReleaseMap(HostContext context) {
    return StateOf(context).last_readers;
  }

  // Sets the release map from the host's whole program, so that only its
  // outputs and the tensors in `kept` outlast it.
  void PlanReleases(HostContext context, const HostGraph& program,
                    absl::Span<const int> kept = {});

  // Frees what the release map gives to a node that the host ran itself.
  void ReleaseAfter(HostContext context, const HostNode& node);

  // Drops both maps, and with them the tensors.
  void Forget(HostContext context);

 private:
  struct Engine;
  struct ContextState {
    void Release(int tensor, int node);

    BufferMap buffers;
    ReleaseMap last_readers;
  };

  absl::StatusOr<Engine*> GetEngine() const;
  ContextState& StateOf(HostContext context);

  std::atomic<const CancellationToken*> cancellation_{nullptr};
  mutable std::mutex mutex_;  // Guards the members below.
  std::unique_ptr<Engine> engine_;
  std::map<HostContext, ContextState> contexts_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_DELEGATE_H_
