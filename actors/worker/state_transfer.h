#ifndef TROUPE_ACTORS_WORKER_STATE_TRANSFER_H_
#define TROUPE_ACTORS_WORKER_STATE_TRANSFER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "proto/state.pb.h"
#include "runtime/core/mutex.h"
#include "runtime/device/file_access.h"
#include "runtime/device/resource.h"
#include "runtime/executor/kept_values.h"
#include "runtime/kernels/state/movable_state.h"

namespace troupe {

// A worker's side of one transfer of a session's state, out or in;
// proto/state.proto describes the requests. It holds no copy of what goes out,
// and of what comes in only the one value that is not yet complete, which is
// dropped if the transfer ends first.
//
// Thread-safe. Its calls copy memory, so they are not for an actor's thread.
class StateTransfer {
 public:
  // What a session has and uses on a device. All of it must outlive the
  // transfer.
  struct Place {
    ResourceStore& resources;
    FileAccess& files;
    Allocator& allocator;
    KeptValues& kept;
  };

  // `keep_alive` is held until the transfer has let go of everything else.
  StateTransfer(Place place, std::shared_ptr<void> keep_alive)
      : keep_alive_(std::move(keep_alive)), place_(place) {}

  absl::StatusOr<pb::CaptureStateReply> Capture(
      const pb::CaptureStateRequest& request);
  absl::StatusOr<std::vector<Tensor>> Read(const pb::ReadStateRequest& request);
  absl::Status Write(const pb::WriteStateRequest& request,
                     const std::vector<Tensor>& pieces);

 private:
  // A value on its way in.
  struct Arrival {
    std::string name;
    std::shared_ptr<MovableState> state;
    std::vector<Tensor> parts;
    size_t part = 0;     // The first that is not complete.
    int64_t filled = 0;  // Elements of that part.
  };

  // How much memory a transfer may take beside the state itself.
  int64_t Allowance() const;
  absl::StatusOr<Arrival> Receive(
      const pb::WriteStateRequest::Value& value) const;
  // Installs the values that are complete, and makes room for the next.
  absl::Status Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<void> keep_alive_;
  const Place place_;

  Mutex mutex_;
  std::vector<std::vector<Tensor>> captured_ ABSL_GUARDED_BY(mutex_);
  std::deque<pb::WriteStateRequest::Value> announced_ ABSL_GUARDED_BY(mutex_);
  Arrival arriving_ ABSL_GUARDED_BY(mutex_);  // Without state if there is none.
  uint32_t installed_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t bytes_since_trim_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_WORKER_STATE_TRANSFER_H_
