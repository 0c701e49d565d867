// Loading a model and running it.
//
//   TROUPE_ASSIGN_OR_RETURN(const std::unique_ptr<Session> session,
//                           Session::Load("model", {.cluster = "local://2"}));
//   TROUPE_ASSIGN_OR_RETURN(const Callable predict,
//                           session->CompileSignature("serving_default"));
//   std::vector<Tensor> fetches;
//   TROUPE_RETURN_IF_ERROR(predict.Run({x}, &fetches));
//
// runtime/io/model/signature.h, which this includes, has Signature.
#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_SESSION_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_SESSION_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/io/model/signature.h"
#include "troupe/cluster.h"

namespace troupe {

struct SessionOptions {
  // As in ClusterOptions. Under "mpi://", ranks other than 0 do not return from
  // making a session: they serve, and exit when rank 0 does.
  std::string cluster;
  int threads = 0;
  std::shared_ptr<const CustomOps> custom_ops;

  // A cluster to use in place of the three above.
  std::optional<Cluster> on;

  // A request for a device that does not exist loses its type and index.
  bool allow_soft_placement = false;
  // Runs go through the workers even if a plan could be leased to the caller.
  bool force_actors = false;
  // Without it, each node runs as the graph has it. Results differ by rounding.
  bool optimize = true;

  // Copies of the model, each on a worker of its own, that share out the rows
  // of each training step's feeds and give the answer of one machine.
  // docs/training.md has the rules.
  int replicas = 1;

  // Resources in these containers are shared with the cluster's other sessions
  // that name them. "" is the container of a variable that names none.
  std::vector<std::string> shared_containers;

  // Which graph of a SavedModel. Empty: its only one, or else "serve".
  std::vector<std::string> tags;

  // Spreads the model over this many workers, or each replica of it. Zero: as
  // the cluster's options say, or else 1. docs/splitting.md is the guide to
  // these three.
  int split = 0;
  // Each replica takes its rows of a training step in this many parts.
  int microbatches = 1;
  // Each replica keeps only its part of the optimizer's slots.
  bool shard_optimizer = false;

  // "cpu", "gpu" or "pjrt:PLUGIN.so", as in ClusterOptions. If the workers are
  // already there and have another kind, that is FAILED_PRECONDITION.
  std::string device;
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// What to differentiate, by tensors' names. docs/gradients.md is the guide.
struct GradientOptions {
  // The sum of all their elements is differentiated.
  std::vector<std::string> y;
  // Tensors or variables. Empty: every variable that does not hold integers.
  std::vector<std::string> x;
  // For each y, what its elements are weighted by. Empty: ones.
  std::vector<std::string> seeds;
  // New nodes are named "prefix/...", and no node may have such a name yet.
  // Empty: "gradients", numbered if that is taken.
  std::string prefix;
};

struct Gradients {
  // From each x to the tensor of its gradient. An x that no gradient flows to
  // is left out.
  std::map<std::string, std::string> of;
  // For each y. A run may feed them, as with the gradient of a loss that the
  // program works out itself.
  std::vector<std::string> seeds;
};

// Names a partial run in its session.
using PartialRunHandle = uint64_t;

// A graph and its variables on a cluster.
//
// The graph only grows. Each node is given a device when it is added, and keeps
// it, so all of a session's callables find a variable in the same place.
// Variables, tables and random streams are the session's own, unless their
// container is shared, and last until it is closed.
//
// A graph may hold ops that Troupe lacks. Only a callable that needs one is
// refused, with UNIMPLEMENTED and a list of all that is missing.
//
// Thread-safe: any thread may call any method, Close included, while others
// run. troupe/callable.h lists the errors of a run.
class Session {
 public:
  // From a SavedModel folder, with its variables restored and its tables
  // filled, or from a GraphDef file, binary or text. A missing file is
  // NOT_FOUND, and damaged variables are DATA_LOSS.
  static absl::StatusOr<std::unique_ptr<Session>> Load(
      const std::string& path, const SessionOptions& options = {});

  // From a serialized GraphDef, which may be empty.
  static absl::StatusOr<std::unique_ptr<Session>> Create(
      absl::string_view graph_def, const SessionOptions& options = {});

  ~Session();  // Closes.

  // Adds the nodes and functions of a serialized GraphDef, whose inputs may
  // name nodes that the session has. A failure changes nothing.
  absl::Status Extend(absl::string_view graph_def);

  // Adds the nodes that compute gradients, which any callable may then fetch.
  // An op on the way that has no gradient is UNIMPLEMENTED. A failure changes
  // nothing.
  absl::StatusOr<Gradients> AddGradients(const GradientOptions& options);

  // The full names of the devices that it may use: each worker's CPU, and then
  // their accelerators, whose type is GPU.
  const std::vector<std::string>& devices() const;
  // Those of a SavedModel, by name. Any other session has none.
  const std::map<std::string, Signature>& signatures() const;
  const Cluster& cluster() const;

  // Keeps what the fetches and targets need, optimises it, and has the workers
  // hold it ready. This is the slow part, so do it once and run often. A name
  // that is not in the graph is NOT_FOUND, and a placeholder that is needed and
  // not fed is INVALID_ARGUMENT. Each call that compiles has a twin whose
  // `wait` may end it early.
  absl::StatusOr<Callable> Compile(const CallableOptions& options) {
    return CompileWithin(options, {});
  }
  absl::StatusOr<Callable> CompileWithin(const CallableOptions& options,
                                         const CompileOptions& wait);

  // Compile, for one of signatures(). Feeds and fetches are in the order of the
  // signature's keys.
  absl::StatusOr<Callable> CompileSignature(const std::string& name) {
    return CompileSignatureWithin(name, {});
  }
  absl::StatusOr<Callable> CompileSignatureWithin(const std::string& name,
                                                  const CompileOptions& wait);

  // Adds the graph and the state that Callable::Snapshot saved, and makes that
  // callable. The session must have no nodes of the same names, so it is
  // usually a new, empty one. Work for devices that it lacks goes to those it
  // has.
  absl::StatusOr<Callable> CompileSnapshot(absl::string_view snapshot);

  // Compile, on a plain handle. Running one that was released or never issued
  // is INVALID_ARGUMENT; releasing one is fine. Release waits for runs in
  // flight, and returns when every worker has freed its part.
  absl::StatusOr<CallableHandle> MakeCallable(const CallableOptions& options) {
    return MakeCallableWithin(options, {});
  }
  absl::StatusOr<CallableHandle> MakeCallableWithin(
      const CallableOptions& options, const CompileOptions& wait);
  absl::Status RunCallable(CallableHandle handle,
                           absl::Span<const Tensor> feeds,
                           std::vector<Tensor>* fetches,
                           const RunOptions& options = {});
  absl::Status RunCallable(CallableHandle handle,
                           absl::Span<const Tensor> feeds,
                           std::vector<Tensor>* fetches,
                           RunMetadata* metadata) {
    return RunCallable(handle, feeds, fetches, {.metadata = metadata});
  }
  absl::Status ReleaseCallable(CallableHandle handle);

  // Compiles and runs in one call, with a cache of the callables used lately.
  // The timeout and the token of `options` cover both. `fetches` may be null if
  // there are none.
  absl::Status Run(const NamedTensors& feeds,
                   const std::vector<std::string>& fetch,
                   const std::vector<std::string>& target,
                   std::vector<Tensor>* fetches,
                   const RunOptions& options = {});

  // Starts one run whose feeds are given, and whose fetches are taken, over
  // several calls of PRun. Each is given or taken once. The run ends when all
  // have been, at an error in the graph, at AbandonPRun, or with the session.
  absl::StatusOr<PartialRunHandle> PRunSetup(const CallableOptions& options) {
    return PRunSetupWithin(options, {});
  }
  absl::StatusOr<PartialRunHandle> PRunSetupWithin(
      const CallableOptions& options, const CompileOptions& wait);
  absl::Status PRun(PartialRunHandle handle, const NamedTensors& feeds,
                    const std::vector<std::string>& fetch,
                    std::vector<Tensor>* fetches,
                    const RunOptions& options = {});
  void AbandonPRun(PartialRunHandle handle);

  // Write and read a checkpoint in TensorFlow's format, which workers need not
  // see. A model's own saver decides the keys of its variables; any other
  // variable is kept under its node's name. Save between steps, and when every
  // variable has a value. A save that is killed or fails leaves the old
  // checkpoint or the new. Restoring also takes a training job's checkpoint.
  // Damage is DATA_LOSS, and then no variable has changed.
  absl::Status SaveCheckpoint(const std::string& prefix);
  absl::Status RestoreCheckpoint(const std::string& prefix);

  // Cancels runs in flight, and frees callables and variables on every worker.
  // Anything after it, but another Close, is FAILED_PRECONDITION.
  absl::Status Close();

 private:
  friend struct SessionInternals;
  struct Impl;

  explicit Session(std::unique_ptr<Impl> impl);

  const std::unique_ptr<Impl> impl_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_SESSION_H_
