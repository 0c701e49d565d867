// Turning a graph into one that takes given feeds, yields given fetches, and
// holds nothing that they do not need.
#ifndef TROUPE_PARTITION_REWRITE_PRUNE_REWRITE_H_
#define TROUPE_PARTITION_REWRITE_PRUNE_REWRITE_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "partition/place/device_name.h"
#include "runtime/graph/graph.h"

namespace troupe {

// How one feed or fetch gets in or out. Derive from it for a way of your own.
// The thread that rewrites the graph calls it, once.
class PruneRewrite {
 public:
  PruneRewrite(std::string endpoint_name, DeviceInfo device)
      : endpoint_name_(std::move(endpoint_name)), device_(std::move(device)) {}
  virtual ~PruneRewrite() = default;

  // Makes the one node that stands for `tensor`. A feed's has the value as its
  // output 0; a fetch's takes `tensor` as its input.
  virtual absl::StatusOr<Node*> AddNode(Graph& graph, Output tensor) = 0;

  const std::string& endpoint_name() const {
    return endpoint_name_;
  }  // "x" or "x:0".
  const DeviceInfo& device() const { return device_; }

 private:
  const std::string endpoint_name_;
  const DeviceInfo device_;
};

// A feed as a function's argument: `_Arg`.
class ArgFeedRewrite final : public PruneRewrite {
 public:
  ArgFeedRewrite(std::string endpoint_name, DeviceInfo device, int index)
      : PruneRewrite(std::move(endpoint_name), std::move(device)),
        index_(index) {}
  absl::StatusOr<Node*> AddNode(Graph& graph, Output tensor) override;

 private:
  const int index_;
};

// A feed that the client sends: a client-terminated `_Recv`.
class RecvFeedRewrite final : public PruneRewrite {
 public:
  using PruneRewrite::PruneRewrite;
  absl::StatusOr<Node*> AddNode(Graph& graph, Output tensor) override;
};

// A fetch as a function's result: `_Retval`.
class RetvalFetchRewrite final : public PruneRewrite {
 public:
  RetvalFetchRewrite(std::string endpoint_name, DeviceInfo device, int index)
      : PruneRewrite(std::move(endpoint_name), std::move(device)),
        index_(index) {}
  absl::StatusOr<Node*> AddNode(Graph& graph, Output tensor) override;

 private:
  const int index_;
};

// A fetch that the client receives: a client-terminated `_Send`.
class SendFetchRewrite final : public PruneRewrite {
 public:
  using PruneRewrite::PruneRewrite;
  absl::StatusOr<Node*> AddNode(Graph& graph, Output tensor) override;
};

using PruneRewrites = std::vector<std::unique_ptr<PruneRewrite>>;

// In the order of the feeds and fetches.
struct RewriteMetadata {
  std::vector<DType> feed_types;
  std::vector<DType> fetch_types;
  std::vector<Node*> feed_nodes;  // Null for a feed that nothing needs.
  std::vector<Node*> fetch_nodes;
};

// Puts each rewrite's node in place, then keeps only what the fetches and
// targets reach. A feed replaces one output, not its node, except that a fed
// placeholder's control edges move to its feed. A graph whose names are refused
// is left as it was.
absl::StatusOr<RewriteMetadata> RewriteGraphForExecution(
    Graph& graph, const PruneRewrites& feeds, const PruneRewrites& fetches,
    const std::vector<std::string>& targets);

// The same with the built-in rewrites, all on `device`: Arg and Retval if
// `use_function_convention`, else Recv and Send.
absl::StatusOr<RewriteMetadata> RewriteGraphForExecution(
    Graph& graph, const std::vector<std::string>& feeds,
    const std::vector<std::string>& fetches,
    const std::vector<std::string>& targets, const DeviceInfo& device,
    bool use_function_convention);

// Look-ups with the errors of a rewrite. `purpose` is "feed" or "fetch".
absl::StatusOr<Output> FindTensor(const Graph& graph, const std::string& name,
                                  absl::string_view purpose);
absl::StatusOr<Node*> FindTarget(const Graph& graph, const std::string& name);

// Whether it must be fed.
inline bool IsPlaceholder(const Node& node) {
  return node.traits().placeholder && node.input_types.empty();
}

// The attributes that both ends of a transfer carry.
Attributes TransferAttributes(const std::string& tensor_name,
                              const DeviceInfo& sender,
                              const DeviceInfo& receiver,
                              bool client_terminated);

}  // namespace troupe

#endif  // TROUPE_PARTITION_REWRITE_PRUNE_REWRITE_H_
