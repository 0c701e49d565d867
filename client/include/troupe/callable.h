// Running one part of a graph, again and again.
//
//   TROUPE_ASSIGN_OR_RETURN(const Callable predict,
//                           session->Compile({.feed = {"x"}, .fetch = {"y"}}));
//   std::vector<Tensor> fetches;
//   TROUPE_RETURN_IF_ERROR(predict.Run({x}, &fetches, {.timeout = 1s}));
//
// actors/options.h, which this includes, has the plain structs:
// CallableOptions, CompileOptions, RunOptions, RunMetadata and ProgramShape.
#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_CALLABLE_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_CALLABLE_H_

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "actors/options.h"
#include "troupe/tensor.h"

namespace troupe {

class PlanHandle;

struct SnapshotOptions {
  // Also its variables, tables and random streams, as they are now. Runs in
  // flight may change them while they are read. The session that made the
  // callable must be open.
  bool variables = false;
};

// Owns a plan that workers hold ready, and releases it on all of them when it
// goes. All names were looked up when it was made, so a run only computes.
//
// It is null or has one plan, whose feeds and fetches never change. It may
// outlive its session and its Cluster object.
//
// Any number of threads may call its const methods at once. Runs that overlap
// share the session's variables, and see each other's updates in no fixed
// order. Reset, assignment and destruction need the object to themselves.
//
// A run fails with:
//   INVALID_ARGUMENT     for feeds of the wrong number, type or shape;
//   FAILED_PRECONDITION  if this is null, if its session is closed, or if a
//                        variable has no value yet;
//   DEADLINE_EXCEEDED    past RunOptions::timeout;
//   CANCELLED            by RunOptions::cancellation, or by Session::Close;
//   RESOURCE_EXHAUSTED   if it does not fit a device's memory limit;
//   UNAVAILABLE          if a worker is lost or cannot be reached;
// or with the first error of a kernel, which names its node. The updates that a
// failed run had already made to variables stay.
class Callable {
 public:
  Callable() = default;  // Null.
  Callable(Callable&&) noexcept = default;
  Callable& operator=(Callable&& other) noexcept;
  ~Callable();

  bool IsNull() const { return plan_ == nullptr; }
  CallableHandle handle() const;  // 0 if null.

  // Waits for runs in flight, releases the plan and leaves this null, even if
  // it fails. The destructor does the same, and drops the error.
  absl::Status Reset();

  // The names, types and shapes of its feeds and fetches, valid until it is
  // reset. Empty if null.
  const ProgramShape& GetProgramShape() const;

  // Runs the plan once, on the calling thread if it lies on one device in this
  // process. Feeds and fetches are in the declared order. A fetched tensor may
  // share its elements with a constant or a variable: write to it only if
  // IsSoleOwner().
  absl::Status Run(absl::Span<const Tensor> feeds, std::vector<Tensor>* fetches,
                   const RunOptions& options = {}) const;

  // Writes the results into `buffers`, which must have their types and shapes.
  // Tensor::Borrow makes a buffer of the caller's own memory. If the run fails
  // or a shape differs, no result is copied.
  absl::Status RunInto(absl::Span<const Tensor> feeds,
                       absl::Span<Tensor> buffers,
                       const RunOptions& options = {}) const;

  // Starts a run and returns. It takes no thread for the call: a few of the
  // callable's runs are in flight, and any number wait in order behind them.
  // Borrowed feeds, and what `options` points to, must last until the result is
  // ready. Dropping the future does not wait for that, but Reset does.
  std::future<absl::StatusOr<std::vector<Tensor>>> RunAsync(
      std::vector<Tensor> feeds, const RunOptions& options = {}) const;

  // Lets other clients of the cluster Attach to this callable by `name`, also
  // after this process has gone, until it is unpublished.
  // Labels, if given, replace the tensors' names in the shape that they see.
  absl::Status Publish(const std::string& name,
                       const std::vector<std::string>& feed_labels = {},
                       const std::vector<std::string>& fetch_labels = {}) const;

  // Bytes from which Session::CompileSnapshot makes the same callable, in any
  // process and on a cluster of any size. docs/cpp.md says what they hold.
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
