#include "actors/worker/state_transfer.h"

#include <algorithm>
#include <string>

#include "actors/worker/open_state.h"
#include "runtime/device/device.h"
#include "runtime/device/string_memory.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/io/tensor_source.h"

namespace troupe {
namespace {

constexpr int64_t kLeastAllowance = int64_t{32} << 20;
// The pieces on their way in take the device's memory too.
constexpr int64_t kRoomForPieces = 4 * TensorSource::kPieceBytes;
// Replaced values stay in the allocator's pool until it is trimmed.
constexpr int64_t kBytesBetweenTrims = int64_t{16} << 20;
constexpr int64_t kLeastBytesToForget = int64_t{16} << 10;

// Only the next two functions touch the elements of a session's state.

// Elements [begin, end) of a part, as a vector in the host's memory that will
// not change.
absl::StatusOr<Tensor> CopyOutOfState(const Tensor& part, int64_t begin,
                                      int64_t end) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor flat, part.Reshaped({part.size()}));
  Tensor piece = flat.Rows(begin, end);
  TROUPE_RETURN_IF_ERROR(ToHost(piece));
  if (piece.IsVolatile()) return piece.Clone();
  return piece;
}

absl::Status CopyIntoState(const Tensor& piece, Tensor& part, int64_t begin) {
  return CopyRange(piece, 0, part, begin, piece.size());
}

template <typename Bits>
bool NoneHasAllOf(Bits exponent, const Tensor& piece) {
  Bits found = 0;
  for (const Bits bits : piece.flat<Bits>())
    found |= (bits & exponent) == exponent ? 1 : 0;
  return found == 0;
}

// An infinity or a NaN has every bit of its exponent set.
bool IsPieceFinite(const Tensor& piece) {
  switch (piece.dtype()) {
    case DType::kHalf:
      return NoneHasAllOf<uint16_t>(0x7c00, piece);
    case DType::kBfloat16:
      return NoneHasAllOf<uint16_t>(0x7f80, piece);
    case DType::kFloat:
      return NoneHasAllOf<uint32_t>(0x7f800000, piece);
    default:
      return NoneHasAllOf<uint64_t>(uint64_t{0x7ff} << 52, piece);
  }
}

absl::StatusOr<bool> IsPartFinite(const Tensor& part) {
  if (!IsFloating(part.dtype())) return true;
  const int64_t step = TensorSource::kPieceBytes / sizeof(double);
  for (int64_t begin = 0; begin < part.size(); begin += step) {
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor piece,
        CopyOutOfState(part, begin, std::min(begin + step, part.size())));
    if (!IsPieceFinite(piece)) return false;
  }
  return true;
}

absl::Status CheckMovable(DType dtype, const pb::NodeDef& holder) {
  if (IsPlain(dtype) || dtype == DType::kString) return absl::OkStatus();
  return Unimplemented("'", holder.name(), "' has type ", dtype,
                       ", which cannot be saved or restored");
}

absl::Status WrongRange() {
  return InvalidArgument("a range of state does not belong to its transfer");
}

}  // namespace

int64_t StateTransfer::Allowance() const {
  return kLeastAllowance + place_.allocator.bytes_in_use() / 8;
}

absl::StatusOr<pb::CaptureStateReply> StateTransfer::Capture(
    const pb::CaptureStateRequest& request) {
  const LockGuard lock(mutex_);
  captured_.clear();
  for (const pb::NodeDef& holder : request.holder()) {
    TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<MovableState> state,
                            OpenState(holder, place_.resources, place_.files));
    captured_.push_back(state->Capture());
  }
  pb::CaptureStateReply reply;
  // Under a limit, a step may need all the room that there is.
  reply.set_spare_bytes(place_.allocator.has_own_limit() ? 0 : Allowance());
  for (const std::vector<Tensor>& parts : captured_) {
    const pb::NodeDef& holder = request.holder(reply.value_size());
    pb::CaptureStateReply::Value& value = *reply.add_value();
    bool is_finite = request.check_finite();
    for (const Tensor& tensor : parts) {
      TROUPE_RETURN_IF_ERROR(CheckMovable(tensor.dtype(), holder));
      pb::StatePart& part = *value.add_part();
      part.set_dtype(EncodeType(tensor.dtype()));
      part.mutable_dim()->Add(tensor.shape().begin(), tensor.shape().end());
      part.set_bytes(BytesWithCharacters(tensor));
      if (tensor.IsVolatile()) value.set_is_volatile(true);
      if (is_finite) {
        TROUPE_ASSIGN_OR_RETURN(is_finite, IsPartFinite(tensor));
      }
    }
    value.set_is_finite(is_finite);
  }
  return reply;
}

absl::StatusOr<std::vector<Tensor>> StateTransfer::Read(
    const pb::ReadStateRequest& request) {
  const LockGuard lock(mutex_);
  for (const uint32_t value : request.release()) {
    if (value >= captured_.size()) return WrongRange();
    captured_[value].clear();
  }
  std::vector<Tensor> pieces;
  for (const pb::StateRange& range : request.range()) {
    if (range.value() >= captured_.size() ||
        range.part() >= captured_[range.value()].size())
      return WrongRange();
    const Tensor& part = captured_[range.value()][range.part()];
    if (range.begin() < 0 || range.begin() > range.end() ||
        range.end() > part.size())
      return WrongRange();
    TROUPE_ASSIGN_OR_RETURN(pieces.emplace_back(),
                            CopyOutOfState(part, range.begin(), range.end()));
  }
  return pieces;
}

// Steps go on using the old value until the new one is complete, unless there
// is no room for both.
absl::StatusOr<StateTransfer::Arrival> StateTransfer::Receive(
    const pb::WriteStateRequest::Value& value) const {
  Arrival arrival = {value.holder().name()};
  TROUPE_ASSIGN_OR_RETURN(
      arrival.state, OpenState(value.holder(), place_.resources, place_.files));
  int64_t bytes = 0;
  for (const pb::StatePart& part : value.part()) {
    TROUPE_RETURN_IF_ERROR(
        CheckMovable(DecodeType(part.dtype()), value.holder()));
    if (part.bytes() < 0 || __builtin_add_overflow(bytes, part.bytes(), &bytes))
      return WrongRange();
  }
  // Looking is not worth it for the many small variables of a model.
  if (bytes >= kLeastBytesToForget) {
    for (const Tensor& old : arrival.state->Capture()) place_.kept.Forget(old);
  }
  const auto allocate = [&]() -> absl::Status {
    arrival.parts.clear();
    for (const pb::StatePart& part : value.part()) {
      TROUPE_ASSIGN_OR_RETURN(
          arrival.parts.emplace_back(),
          place_.allocator.Allocate(DecodeType(part.dtype()), part.dim()));
    }
    return absl::OkStatus();
  };
  const auto has_room_for_the_rest = [&] {
    int64_t characters = bytes;
    for (const Tensor& part : arrival.parts)
      characters -= static_cast<int64_t>(part.bytes());
    return arrival.parts.empty() ||
           Allocator::RoomBeside(arrival.parts[0]) - kRoomForPieces >=
               2 * characters;
  };
  if (bytes <= Allowance() && allocate().ok() && has_room_for_the_rest())
    return arrival;
  arrival.parts.clear();
  // A value that is much smaller would be lost for nothing if the new one does
  // not fit.
  arrival.state->Vacate(bytes / 2);
  TROUPE_RETURN_IF_ERROR(
      Annotate(allocate(), "cannot restore '" + arrival.name + "'"));
  return arrival;
}

absl::Status StateTransfer::Advance() {
  for (;;) {
    if (arriving_.state == nullptr) {
      if (announced_.empty()) return absl::OkStatus();
      TROUPE_ASSIGN_OR_RETURN(arriving_, Receive(announced_.front()));
      announced_.pop_front();
    }
    for (; arriving_.part < arriving_.parts.size(); ++arriving_.part) {
      const Tensor& part = arriving_.parts[arriving_.part];
      if (arriving_.filled < part.size()) return absl::OkStatus();
      bytes_since_trim_ += static_cast<int64_t>(part.bytes());
      arriving_.filled = 0;
    }
    Arrival complete = std::exchange(arriving_, {});
    TROUPE_RETURN_IF_ERROR(Annotate(
        complete.state->Install(std::move(complete.parts), place_.allocator),
        "cannot restore '" + complete.name + "'"));
    ++installed_;
    if (bytes_since_trim_ >= kBytesBetweenTrims) {
      bytes_since_trim_ = 0;
      place_.allocator.Trim();
    }
  }
}

absl::Status StateTransfer::Write(const pb::WriteStateRequest& request,
                                  const std::vector<Tensor>& pieces) {
  if (std::ssize(pieces) != request.range_size()) return WrongRange();
  const LockGuard lock(mutex_);
  announced_.insert(announced_.end(), request.value().begin(),
                    request.value().end());
  TROUPE_RETURN_IF_ERROR(Advance());
  auto piece = pieces.begin();
  for (const pb::StateRange& range : request.range()) {
    if (arriving_.state == nullptr || range.value() != installed_ ||
        range.part() != arriving_.part || range.begin() != arriving_.filled)
      return WrongRange();
    Tensor& part = arriving_.parts[arriving_.part];
    if (!piece->has_value() || piece->dtype() != part.dtype() ||
        range.end() != range.begin() + piece->size() ||
        range.end() > part.size())
      return WrongRange();
    TROUPE_RETURN_IF_ERROR(CopyIntoState(*piece++, part, range.begin()));
    arriving_.filled = range.end();
    TROUPE_RETURN_IF_ERROR(Advance());
  }
  return absl::OkStatus();
}

}  // namespace troupe
