// For a program with an interpreter or a solver of its own, the host, which
// hands parts of its work to Troupe.
//
//   Delegate delegate;
//   TROUPE_RETURN_IF_ERROR(delegate.Prepare());
//   BufferMap& buffers = delegate.GetBufferMap(&interpreter);
//   buffers[0] = Tensor::Scalar(49.0F);
//   TROUPE_RETURN_IF_ERROR(delegate.Invoke(
//       &interpreter, HostNode{.op = "Sqrt", .inputs = {0}, .outputs = {1}}));
//   const float root = buffers[1].scalar<float>();
//
// docs/embedding.md is the guide.
#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_DELEGATE_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_DELEGATE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/core/attributes.h"
#include "troupe/tensor.h"

namespace troupe {

class CustomOps;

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
  int64_t memory_limit = 0;  // In bytes. Zero: all that it may use.
  std::shared_ptr<const CustomOps> custom_ops;
};

// Runs ops on the caller's thread, on one device in this process, with one set
// of variables and functions for all host contexts.
//
// Thread-safe, but one thread at a time may use a context and its two maps. An
// input that is not in the buffer map is FAILED_PRECONDITION, and a node that
// fails puts no output there.
class Delegate {
 public:
  // A run of the host's nodes, bound as one callable. It never changes, and
  // copies share it. A default one is empty, and Invoke refuses it.
  class Segment {
   private:
    friend class Delegate;
    struct Impl;

    std::shared_ptr<const Impl> impl_;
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
  void SetCancellation(const CancellationToken* token);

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
  BufferMap& GetBufferMap(HostContext context);
  ReleaseMap& GetReleaseMap(HostContext context);

  // Sets the release map from the host's whole program, so that only its
  // outputs and the tensors in `kept` outlast it.
  void PlanReleases(HostContext context, const HostGraph& program,
                    absl::Span<const int> kept = {});

  // Frees what the release map gives to a node that the host ran itself.
  void ReleaseAfter(HostContext context, const HostNode& node);

  // Drops both maps, and with them the tensors.
  void Forget(HostContext context);

 private:
  struct Impl;

  const std::unique_ptr<Impl> impl_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_DELEGATE_H_
