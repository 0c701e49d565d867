#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_CALLABLE_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_CALLABLE_H_

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "actors/options.h"

namespace troupe {

class PlanHandle;

struct SnapshotOptions {
  // Also its variables, tables and random streams, as they are now. Runs in
  // flight may change them while they are read. The session that made the
  // callable must be open.
  bool variables = false;
};

// Owns a plan that workers hold ready, and releases it on all of them when it
// goes. It may outlive its session, whose end makes its runs
// FAILED_PRECONDITION. Many threads may run it at once.
class Callable {
 public:
  Callable() = default;  // Null.
  Callable(Callable&&) noexcept = default;
  Callable& operator=(Callable&& other) noexcept;
  ~Callable();

  bool IsNull() const { return plan_ == nullptr; }
  CallableHandle handle() const;  // 0 if null.

  // Waits for runs in flight, releases the plan and leaves this null.
  absl::Status Reset();

  // Empty if null.
  const ProgramShape& GetProgramShape() const;

  // Feeds and fetches are in the declared order. A fetched tensor may share its
  // elements with a constant or a variable: write to it only if IsSoleOwner().
  absl::Status Run(absl::Span<const Tensor> feeds, std::vector<Tensor>* fetches,
                   const RunOptions& options = {}) const;

  // Writes the results into `buffers`, which must have their types and shapes.
  // Tensor::Borrow makes a buffer of the caller's own memory.
  absl::Status RunInto(absl::Span<const Tensor> feeds,
                       absl::Span<Tensor> buffers,
                       const RunOptions& options = {}) const;

  // Starts a run and returns. What `options` points to must last until the
  // result is ready. The run survives a Reset.
  std::future<absl::StatusOr<std::vector<Tensor>>> RunAsync(
      std::vector<Tensor> feeds, const RunOptions& options = {}) const;

  // Lets other clients of the cluster Attach to this callable by `name`, also
  // after this process has gone, until it is unpublished.
  // Labels, if given, replace the tensors' names in the shape that they see.
  absl::Status Publish(const std::string& name,
                       const std::vector<std::string>& feed_labels = {},
                       const std::vector<std::string>& fetch_labels = {}) const;

  // Bytes from which Session::CompileSnapshot makes the same callable, in any
  // process and on a cluster of any size.
  absl::StatusOr<std::string> Snapshot(
      const SnapshotOptions& options = {}) const;

 private:
  friend class Cluster;
  friend class Session;

  explicit Callable(std::shared_ptr<PlanHandle> plan)
      : plan_(std::move(plan)) {}

  std::shared_ptr<PlanHandle> plan_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_CALLABLE_H_
