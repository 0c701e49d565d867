#include "cluster/state/worker_transfer.h"

#include <random>
#include <utility>

#include "actors/host.h"
#include "runtime/executor/steps/step_protocol.h"

namespace troupe {
namespace {

uint64_t NewTransferNumber() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

}  // namespace

WorkerTransfer::WorkerTransfer(std::shared_ptr<Client> client, uint64_t session,
                               pb::WorkerRef worker)
    : client_(std::move(client)),
      session_(session),
      worker_(std::move(worker)),
      number_(NewTransferNumber()) {}

// A worker that cannot be told has lost this client, and so ends it unasked.
WorkerTransfer::~WorkerTransfer() {
  if (!has_started_) return;
  pb::EndTransferRequest request;
  request.set_transfer(number_);
  Call(request).IgnoreError();
}

template <typename Request>
absl::StatusOr<ReplyTo<WorkerProtocol, Request>> WorkerTransfer::Call(
    const Request& request) {
  if (!has_started_) {
    const absl::Status reached =
        client_->host().Reach(worker_.endpoint(), worker_.address());
    if (!reached.ok()) return WorkerLost(worker_.device(), reached.message());
    has_started_ = true;
  }
  auto reply = client_->Call(AddressOf(worker_), request);
  if (reply.ok()) return reply;
  if (absl::IsUnavailable(reply.status()))
    return WorkerLost(worker_.device(), reply.status().message());
  return Annotate(reply.status(), "worker " + worker_.device());
}

absl::StatusOr<pb::CaptureStateReply> WorkerTransfer::Capture(
    pb::CaptureStateRequest request) {
  request.set_session(session_);
  request.set_transfer(number_);
  return Call(request);
}

absl::StatusOr<std::vector<Tensor>> WorkerTransfer::Read(
    pb::ReadStateRequest request) {
  request.set_transfer(number_);
  TROUPE_ASSIGN_OR_RETURN(WithTensors<pb::Done> reply, Call(request));
  if (std::ssize(reply.tensors) != request.range_size())
    return Internal("worker ", worker_.device(), " sent ", reply.tensors.size(),
                    " pieces of state for ", request.range_size(), " ranges");
  return std::move(reply.tensors);
}

absl::Status WorkerTransfer::Write(pb::WriteStateRequest request,
                                   std::vector<Tensor> pieces) {
  request.set_session(session_);
  request.set_transfer(number_);
  return Call(WithTensors<pb::WriteStateRequest>{std::move(request),
                                                 std::move(pieces)})
      .status();
}

}  // namespace troupe
