#include "cluster/state/state_store.h"

#include <map>

#include "actors/client/client.h"
#include "cluster/state/captured_values.h"
#include "cluster/state/worker_transfer.h"
#include "runtime/device/string_memory.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/state_kind.h"

namespace troupe {
namespace {

// Sends values to one worker, gathering small ones into one request.
class Upload {
 public:
  Upload(std::shared_ptr<Client> client, uint64_t session,
         const pb::WorkerRef& worker)
      : transfer_(std::move(client), session, worker) {}

  absl::Status Announce(const StateStore::Assignment& assignment) {
    pb::WriteStateRequest::Value& value = *request_.add_value();
    *value.mutable_holder() = assignment.holder;
    for (const TensorSource& source : assignment.value) {
      pb::StatePart& part = *value.add_part();
      part.set_dtype(EncodeType(source.dtype));
      part.mutable_dim()->Add(source.shape.begin(), source.shape.end());
      part.set_bytes(source.bytes);
    }
    ++announced_;
    return Count(static_cast<int64_t>(value.ByteSizeLong()));
  }

  // A piece of the value that was announced last.
  absl::Status Add(size_t part, int64_t begin, const Tensor& piece) {
    pb::StateRange& range = *request_.add_range();
    range.set_value(announced_ - 1);
    range.set_part(part);
    range.set_begin(begin);
    range.set_end(begin + piece.size());
    pieces_.push_back(piece);
    return Count(BytesWithCharacters(piece));
  }

  absl::Status Flush() {
    if (std::exchange(bytes_, 0) == 0) return absl::OkStatus();
    return transfer_.Write(std::exchange(request_, {}),
                           std::exchange(pieces_, {}));
  }

 private:
  absl::Status Count(int64_t bytes) {
    bytes_ += bytes;
    return bytes_ >= TensorSource::kPieceBytes / 2 ? Flush() : absl::OkStatus();
  }

  WorkerTransfer transfer_;
  pb::WriteStateRequest request_;
  std::vector<Tensor> pieces_;
  int64_t bytes_ = 0;  // Of those two.
  uint32_t announced_ = 0;
};

absl::Status SendToAll(const StateStore::Assignment& assignment,
                       const std::vector<Upload*>& uploads) {
  for (Upload* upload : uploads)
    TROUPE_RETURN_IF_ERROR(upload->Announce(assignment));
  for (size_t part = 0; part < assignment.value.size(); ++part) {
    int64_t begin = 0;
    TROUPE_RETURN_IF_ERROR(
        assignment.value[part].ForEachPiece([&](const Tensor& piece) {
          for (Upload* upload : uploads)
            TROUPE_RETURN_IF_ERROR(upload->Add(part, begin, piece));
          begin += piece.size();
          return absl::OkStatus();
        }));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<pb::StateList> StateStore::List(
    pb::ListStateRequest request) const {
  request.set_session(session_);
  return client_->CallMaster(request);
}

absl::StatusOr<std::vector<pb::StateLocations::Copies>> StateStore::Locate(
    const std::vector<const pb::NodeDef*>& holders, bool with_replicas) const {
  std::vector<pb::StateLocations::Copies> copies;
  if (holders.empty()) return copies;
  pb::LocateStateRequest request;
  request.set_session(session_);
  request.set_handle(handle_);
  request.set_with_replicas(with_replicas);
  std::map<std::string, int> indexes;
  for (const pb::NodeDef* holder : holders) {
    if (indexes.emplace(holder->device(), request.device_size()).second)
      request.add_device(holder->device());
  }
  TROUPE_ASSIGN_OR_RETURN(const pb::StateLocations found,
                          client_->CallMaster(request));
  for (const pb::NodeDef* holder : holders)
    copies.push_back(found.device(indexes[holder->device()]));
  return copies;
}

absl::StatusOr<CapturedState> StateStore::Capture(
    const std::vector<pb::NodeDef>& holders, bool check_finite) const {
  std::vector<const pb::NodeDef*> wanted;
  wanted.reserve(holders.size());
  for (const pb::NodeDef& holder : holders) wanted.push_back(&holder);
  TROUPE_ASSIGN_OR_RETURN(const auto copies,
                          Locate(wanted, /*with_replicas=*/false));
  std::map<Endpoint, std::vector<size_t>> by_worker;
  for (size_t i = 0; i < holders.size(); ++i)
    by_worker[copies[i].worker(0).endpoint()].push_back(i);

  const auto capture = std::make_shared<CapturedValues>();
  CapturedState state = {std::vector<StateValue>(holders.size()),
                         std::vector<bool>(holders.size()),
                         capture->WhenStepsMayRun()};
  for (const auto& [endpoint, indexes] : by_worker) {
    pb::CaptureStateRequest request;
    request.set_check_finite(check_finite);
    for (const size_t index : indexes) *request.add_holder() = holders[index];
    auto transfer = std::make_unique<WorkerTransfer>(
        client_, session_, copies[indexes[0]].worker(0));
    TROUPE_ASSIGN_OR_RETURN(const pb::CaptureStateReply held,
                            transfer->Capture(std::move(request)));
    std::vector<StateValue> values = capture->Add(std::move(transfer), held);
    for (int i = 0; i < held.value_size(); ++i) {
      state.values[indexes[i]] = std::move(values[i]);
      state.is_finite[indexes[i]] = held.value(i).is_finite();
    }
  }
  capture->Start();
  return state;
}

absl::Status StateStore::Write(
    const std::vector<Assignment>& assignments) const {
  std::vector<const pb::NodeDef*> holders;
  holders.reserve(assignments.size());
  for (const Assignment& assignment : assignments)
    holders.push_back(&assignment.holder);
  TROUPE_ASSIGN_OR_RETURN(const auto copies,
                          Locate(holders, /*with_replicas=*/true));
  std::map<Endpoint, Upload> uploads;
  for (size_t i = 0; i < assignments.size(); ++i) {
    // Each replica has its own random streams, and files go to those that read
    // them.
    const StateKind kind = StateKindOf(holders[i]->op());
    const bool is_replicated =
        kind != StateKind::kRandomStreams && kind != StateKind::kLentFile;
    std::vector<Upload*> receivers;
    for (const pb::WorkerRef& worker : copies[i].worker()) {
      receivers.push_back(
          &uploads.try_emplace(worker.endpoint(), client_, session_, worker)
               .first->second);
      if (!is_replicated) break;
    }
    TROUPE_RETURN_IF_ERROR(SendToAll(assignments[i], receivers));
  }
  for (auto& [endpoint, upload] : uploads)
    TROUPE_RETURN_IF_ERROR(upload.Flush());
  return absl::OkStatus();
}

pb::NodeDef RandomStreamsOn(const std::string& device) {
  pb::NodeDef holder;
  holder.set_name("random streams");
  holder.set_op(kRandomStreamsHolder);
  holder.set_device(device);
  return holder;
}

}  // namespace troupe
