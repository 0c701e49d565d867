// The worker's transfers of state from and to clients.

#include <utility>

#include "actors/worker/state_transfer.h"
#include "actors/worker/worker.h"

namespace troupe {

void Worker::On(Caller<pb::Done> caller, pb::OpenSessionRequest request) {
  OpenSession(request.session(), request.shared_container());
  Respond(caller, absl::OkStatus());
}

absl::StatusOr<std::shared_ptr<StateTransfer>> Worker::StartTransfer(
    TransferKey key, uint64_t session) {
  if (const auto found = transfers_.find(key); found != transfers_.end())
    return found->second.transfer;
  const std::shared_ptr<SessionState> state = FindSession(session);
  if (state == nullptr) return FailedPrecondition("the session is closed");
  const auto transfer = std::make_shared<StateTransfer>(
      StateTransfer::Place{state->resources, state->files, allocator(), kept_},
      state);
  transfers_[key] = {session, transfer};
  return transfer;
}

void Worker::On(Caller<pb::CaptureStateReply> caller,
                pb::CaptureStateRequest request) {
  const auto transfer =
      StartTransfer({caller.endpoint, request.transfer()}, request.session());
  if (!transfer.ok()) return Respond(caller, transfer.status());
  Offload(
      [transfer = *transfer, request = std::move(request)]() mutable {
        return std::exchange(transfer, nullptr)->Capture(request);
      },
      [this, caller](const auto& reply) { Respond(caller, reply); });
}

void Worker::On(Caller<WithTensors<pb::Done>> caller,
                pb::ReadStateRequest request) {
  const auto found = transfers_.find({caller.endpoint, request.transfer()});
  if (found == transfers_.end())
    return Respond(caller, FailedPrecondition("the session is closed"));
  Offload(
      [transfer = found->second.transfer,
       request = std::move(request)]() mutable {
        return std::exchange(transfer, nullptr)->Read(request);
      },
      [this, caller](absl::StatusOr<std::vector<Tensor>> pieces) {
        if (!pieces.ok()) return Respond(caller, pieces.status());
        Respond(caller, WithTensors<pb::Done>{{}, *std::move(pieces)});
      });
}

void Worker::On(Caller<pb::Done> caller,
                WithTensors<pb::WriteStateRequest> request) {
  const auto transfer = StartTransfer(
      {caller.endpoint, request.message.transfer()}, request.message.session());
  if (!transfer.ok()) return Respond(caller, transfer.status());
  Offload(
      [transfer = *transfer, request = std::move(request)]() mutable {
        return std::exchange(transfer, nullptr)
            ->Write(request.message, std::exchange(request.tensors, {}));
      },
      [this, caller](const absl::Status& status) { Respond(caller, status); });
}

void Worker::On(Caller<pb::Done> caller, pb::EndTransferRequest request) {
  transfers_.erase({caller.endpoint, request.transfer()});
  Respond(caller, absl::OkStatus());
}

}  // namespace troupe
