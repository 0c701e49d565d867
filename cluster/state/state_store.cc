#include "cluster/state/state_store.h"

#include <map>

#include "actors/client/client.h"
#include "cluster/state/captured_values.h"
#include "cluster/state/divided_value.h"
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

// `uploads` are by shard.
absl::Status SendToShards(const StateStore::Assignment& assignment,
                          const Shards& shards,
                          const std::vector<std::vector<Upload*>>& uploads) {
  const StateValue& value = assignment.value;
  if (value.size() != 1 || value[0].shape != shards.shape ||
      !IsPlain(value[0].dtype))
    return InvalidArgument(
        "the variable '", assignment.holder.name(),
        "' is divided among workers, so its value must have the shape ",
        shards.shape);
  for (int shard = 0; shard < shards.count(); ++shard) {
    const Shape shape = shards.ShapeOf(shard);
    const TensorSource own = {
        value[0].dtype, shape,
        value[0].bytes / value[0].size() * NumElements(shape)};
    for (Upload* upload : uploads[shard])
      TROUPE_RETURN_IF_ERROR(upload->Announce(
          {HolderOfShard(assignment.holder, shards, shard), {own}}));
  }
  return ForEachPieceOfShards(
      shards, value[0], [&](int shard, int64_t begin, const Tensor& piece) {
        for (Upload* upload : uploads[shard])
          TROUPE_RETURN_IF_ERROR(upload->Add(0, begin, piece));
        return absl::OkStatus();
      });
}

// Adds the holder itself if it is not divided.
void AddHoldersOfShards(const pb::NodeDef& holder,
                        std::vector<pb::NodeDef>& holders) {
  const std::optional<Shards> shards = ShardsOf(holder);
  if (!shards) holders.push_back(holder);
  for (int shard = 0; shards && shard < shards->count(); ++shard)
    holders.push_back(HolderOfShard(holder, *shards, shard));
}

}  // namespace

absl::StatusOr<pb::StateList> StateStore::List(
    pb::ListStateRequest request) const {
  request.set_session(session_);
  return client_->CallMaster(request);
}

absl::StatusOr<std::vector<pb::StateLocations::Copies>> StateStore::Locate(
    const std::vector<pb::NodeDef>& holders, bool with_replicas) const {
  std::vector<pb::StateLocations::Copies> copies;
  if (holders.empty()) return copies;
  pb::LocateStateRequest request;
  request.set_session(session_);
  request.set_handle(handle_);
  request.set_with_replicas(with_replicas);
  std::map<std::string, int> indexes;
  for (const pb::NodeDef& holder : holders) {
    if (indexes.emplace(holder.device(), request.device_size()).second)
      request.add_device(holder.device());
  }
  TROUPE_ASSIGN_OR_RETURN(const pb::StateLocations found,
                          client_->CallMaster(request));
  for (const pb::NodeDef& holder : holders)
    copies.push_back(found.device(indexes[holder.device()]));
  return copies;
}

absl::StatusOr<CapturedState> StateStore::Capture(
    const std::vector<pb::NodeDef>& holders, bool check_finite) const {
  std::vector<pb::NodeDef> undivided;
  for (const pb::NodeDef& holder : holders)
    AddHoldersOfShards(holder, undivided);
  TROUPE_ASSIGN_OR_RETURN(CapturedState parts,
                          CaptureUndivided(undivided, check_finite));
  CapturedState state = {.steps_may_run = std::move(parts.steps_may_run)};
  size_t next = 0;
  for (const pb::NodeDef& holder : holders) {
    const std::optional<Shards> shards = ShardsOf(holder);
    if (!shards) {
      state.is_finite.push_back(parts.is_finite[next]);
      state.values.push_back(std::move(parts.values[next++]));
      continue;
    }
    std::vector<TensorSource> sources;
    bool is_finite = true;
    for (int shard = 0; shard < shards->count(); ++shard, ++next) {
      is_finite &= parts.is_finite[next];
      if (parts.values[next].empty()) continue;
      if (sources.emplace_back(std::move(parts.values[next][0])).shape !=
          shards->ShapeOf(shard))
        return FailedPrecondition("the part of the variable '", holder.name(),
                                  "' on ", shards->devices[shard],
                                  " has another shape than this session gave "
                                  "it; do not share its container");
    }
    state.is_finite.push_back(is_finite);
    StateValue& value = state.values.emplace_back();
    if (std::ssize(sources) == shards->count())
      value.push_back(JoinShards(*shards, std::move(sources)));
  }
  return state;
}

absl::StatusOr<CapturedState> StateStore::CaptureUndivided(
    const std::vector<pb::NodeDef>& holders, bool check_finite) const {
  TROUPE_ASSIGN_OR_RETURN(const auto copies,
                          Locate(holders, /*with_replicas=*/false));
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
  std::vector<pb::NodeDef> holders;
  for (const Assignment& assignment : assignments)
    AddHoldersOfShards(assignment.holder, holders);
  TROUPE_ASSIGN_OR_RETURN(const auto copies,
                          Locate(holders, /*with_replicas=*/true));
  std::map<Endpoint, Upload> uploads;
  auto next = copies.begin();
  for (const Assignment& assignment : assignments) {
    // Each replica has its own random streams, and files go to those that read
    // them.
    const StateKind kind = StateKindOf(assignment.holder.op());
    const std::optional<Shards> shards = ShardsOf(assignment.holder);
    const bool is_replicated = kind != StateKind::kRandomStreams &&
                               kind != StateKind::kLentFile &&
                               !(shards && shards->among_replicas);
    std::vector<std::vector<Upload*>> receivers(shards ? shards->count() : 1);
    for (std::vector<Upload*>& of_shard : receivers) {
      for (const pb::WorkerRef& worker : (next++)->worker()) {
        of_shard.push_back(
            &uploads.try_emplace(worker.endpoint(), client_, session_, worker)
                 .first->second);
        if (!is_replicated) break;
      }
    }
    TROUPE_RETURN_IF_ERROR(shards ? SendToShards(assignment, *shards, receivers)
                                  : SendToAll(assignment, receivers[0]));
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
