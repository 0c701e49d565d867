#ifndef TROUPE_CLUSTER_STATE_WORKER_TRANSFER_H_
#define TROUPE_CLUSTER_STATE_WORKER_TRANSFER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "actors/client/client.h"
#include "proto/state.pb.h"

namespace troupe {

// A client's side of one transfer of state with one worker, as
// proto/state.proto describes it. It fills in the requests' session and number,
// names the worker in errors, and ends the transfer when it goes. Its calls
// block, and are for one thread at a time.
class WorkerTransfer {
 public:
  WorkerTransfer(std::shared_ptr<Client> client, uint64_t session,
                 pb::WorkerRef worker);
  ~WorkerTransfer();
  WorkerTransfer(const WorkerTransfer&) = delete;
  WorkerTransfer& operator=(const WorkerTransfer&) = delete;

  absl::StatusOr<pb::CaptureStateReply> Capture(
      pb::CaptureStateRequest request);
  // A piece for each range.
  absl::StatusOr<std::vector<Tensor>> Read(pb::ReadStateRequest request);
  absl::Status Write(pb::WriteStateRequest request, std::vector<Tensor> pieces);

 private:
  template <typename Request>
  absl::StatusOr<ReplyTo<WorkerProtocol, Request>> Call(const Request& request);

  const std::shared_ptr<Client> client_;
  const uint64_t session_;
  const pb::WorkerRef worker_;
  const uint64_t number_;
  bool has_started_ = false;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_STATE_WORKER_TRANSFER_H_
