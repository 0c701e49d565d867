#ifndef TROUPE_CLUSTER_STATE_STATE_STORE_H_
#define TROUPE_CLUSTER_STATE_STATE_STORE_H_

#include <cstdint>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "actors/client/client_session.h"
#include "proto/state.pb.h"
#include "runtime/io/tensor_source.h"

namespace troupe {

// The value of a variable, a table or the like: the parts that
// runtime/graph/state_kind.h gives for its kind, or none if it has no value.
using StateValue = std::vector<TensorSource>;

// Values as they were at one moment between steps. The workers hold them, and
// copy nothing, for as long as their sources last. All sources of a capture are
// for one thread at a time, and are quickest read in order.
struct CapturedState {
  std::vector<StateValue> values;
  std::vector<bool> is_finite;  // For each value, if that was asked.
  // Ready once so many sources have gone that steps can neither disturb the
  // rest nor need much memory to copy what they change of it.
  std::future<void> steps_may_run;
};

// Lists, reads and writes a session's state, wherever it is placed.
// Checkpoints, snapshots, a job's files and the loading of models are formats
// over it.
//
// A variable that is divided among workers is read and written as a whole.
//
// The master only says what there is and where. Elements go between this
// process and the worker that owns them, by ranges of about a megabyte.
//
// It keeps nothing between calls. Thread-safe, and its calls block.
class StateStore {
 public:
  struct Assignment {
    pb::NodeDef holder;
    StateValue value;
  };

  explicit StateStore(const ClientSession& session)
      : StateStore(session.client(), session.id()) {}
  // The session may be another client's. With the `handle` of one of its
  // callables, what that keeps can still be read once the session has closed.
  StateStore(std::shared_ptr<Client> client, uint64_t session,
             uint64_t handle = 0)
      : client_(std::move(client)), session_(session), handle_(handle) {}

  // `request` need not name the session.
  absl::StatusOr<pb::StateList> List(pb::ListStateRequest request = {}) const;

  // Replicas are equal between steps, so each holder's own device is read.
  absl::StatusOr<CapturedState> Capture(const std::vector<pb::NodeDef>& holders,
                                        bool check_finite = false) const;

  // Replaces the values one after another, on every replica. Each changes at
  // once, but one for which a worker has no room twice is first freed, and
  // steps that use it meanwhile fail. So check beforehand all that can be
  // checked.
  absl::Status Write(const std::vector<Assignment>& assignments) const;

 private:
  // None of `holders` is divided.
  absl::StatusOr<CapturedState> CaptureUndivided(
      const std::vector<pb::NodeDef>& holders, bool check_finite) const;

  // The workers of each holder, in the same order.
  absl::StatusOr<std::vector<pb::StateLocations::Copies>> Locate(
      const std::vector<pb::NodeDef>& holders, bool with_replicas) const;

  std::shared_ptr<Client> client_;
  uint64_t session_;
  uint64_t handle_;
};

// The holder of all the random streams on a device.
pb::NodeDef RandomStreamsOn(const std::string& device);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_STATE_STATE_STORE_H_
