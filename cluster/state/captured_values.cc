#include "cluster/state/captured_values.h"

#include <algorithm>
#include <utility>

#include "runtime/graph/codec/tensor_proto.h"

namespace troupe {
namespace {

constexpr int64_t kBytesAhead = 4 * TensorSource::kPieceBytes;
constexpr int kMostPiecesAhead = 1024;

}  // namespace

// Shared by the sources of one value, which is wanted for as long as it lasts.
class CapturedValues::Claim {
 public:
  Claim(std::shared_ptr<CapturedValues> capture, Share& share, uint32_t value)
      : capture_(std::move(capture)), share_(share), value_(value) {}
  ~Claim() { capture_->Drop(share_, value_); }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  absl::StatusOr<Tensor> Read(uint32_t part, int64_t begin, int64_t end) {
    return capture_->Read(share_, {value_, part, begin, end});
  }

 private:
  const std::shared_ptr<CapturedValues> capture_;
  Share& share_;
  const uint32_t value_;
};

CapturedValues::~CapturedValues() {
  fetched_.clear();
  shares_.clear();
  if (holds_steps_back_) steps_may_run_.set_value();
}

std::vector<std::vector<TensorSource>> CapturedValues::Add(
    std::unique_ptr<WorkerTransfer> transfer,
    const pb::CaptureStateReply& held) {
  Share& share = shares_.emplace_back(Share{std::move(transfer)});
  share.spare_bytes = held.spare_bytes();
  std::vector<std::vector<TensorSource>> values;
  for (const pb::CaptureStateReply::Value& described : held.value()) {
    Value& value = share.values.emplace_back();
    value.is_volatile = described.is_volatile();
    share.wanted_volatile += value.is_volatile ? 1 : 0;
    for (const pb::StatePart& part : described.part()) {
      value.parts.push_back({DecodeType(part.dtype()),
                             Shape(part.dim().begin(), part.dim().end()),
                             part.bytes()});
      share.wanted_bytes += part.bytes();
    }
    const auto claim =
        std::make_shared<Claim>(shared_from_this(), share, values.size());
    uint32_t part = 0;
    for (TensorSource& source : values.emplace_back(value.parts)) {
      source.read = [claim, part = part++](int64_t begin, int64_t end) {
        return claim->Read(part, begin, end);
      };
    }
  }
  return values;
}

void CapturedValues::Start() {
  is_started_ = true;
  LetStepsRunIfSafe();
}

pb::ReadStateRequest CapturedValues::WithPiecesAhead(const Share& share,
                                                     const Range& range) {
  pb::ReadStateRequest request;
  auto [value, part, begin, end] = range;
  for (int64_t bytes = 0;
       bytes < kBytesAhead && request.range_size() < kMostPiecesAhead;) {
    pb::StateRange& added = *request.add_range();
    added.set_value(value);
    added.set_part(part);
    added.set_begin(begin);
    added.set_end(end);
    const TensorSource* source = &share.values[value].parts[part];
    // Whoever reads less than a piece is taking turns with other workers'
    // shards.
    if (end - begin < source->piece_size() && end < source->size()) break;
    bytes +=
        source->bytes / std::max<int64_t>(source->size(), 1) * (end - begin);
    for (begin = end; begin >= source->size(); begin = 0) {
      for (++part; part >= share.values[value].parts.size() ||
                   !share.values[value].is_wanted;
           part = 0) {
        if (++value == share.values.size()) return request;
      }
      source = &share.values[value].parts[part];
    }
    end = std::min(begin + source->piece_size(), source->size());
  }
  return request;
}

absl::StatusOr<Tensor> CapturedValues::Read(Share& share, const Range& range) {
  if (fetched_from_ != &share || !fetched_.contains(range)) {
    fetched_.clear();
    fetched_from_ = &share;
    const pb::ReadStateRequest request = WithPiecesAhead(share, range);
    TROUPE_ASSIGN_OR_RETURN(std::vector<Tensor> pieces,
                            share.transfer->Read(request));
    auto piece = pieces.begin();
    for (const pb::StateRange& got : request.range())
      fetched_[{got.value(), got.part(), got.begin(), got.end()}] =
          std::move(*piece++);
  }
  return fetched_.at(range);
}

void CapturedValues::Drop(Share& share, uint32_t value) {
  Value& dropped = share.values[value];
  dropped.is_wanted = false;
  share.wanted_volatile -= dropped.is_volatile ? 1 : 0;
  for (const TensorSource& part : dropped.parts)
    share.wanted_bytes -= part.bytes;
  // A piece from a worker in this process is a view, which holds the value.
  if (fetched_from_ == &share)
    fetched_.erase(fetched_.lower_bound({value, 0, 0, 0}),
                   fetched_.lower_bound({value + 1, 0, 0, 0}));
  LetStepsRunIfSafe();
}

void CapturedValues::LetStepsRunIfSafe() {
  if (!is_started_ || !holds_steps_back_ ||
      std::ranges::any_of(shares_, [](const Share& share) {
        return share.wanted_volatile > 0 ||
               share.wanted_bytes > share.spare_bytes;
      }))
    return;
  for (Share& share : shares_) {
    pb::ReadStateRequest request;
    for (uint32_t value = 0; value < share.values.size(); ++value) {
      if (!share.values[value].is_wanted && !share.values[value].parts.empty())
        request.add_release(value);
    }
    // A worker that fails here fails the next read or step too.
    if (request.release_size() > 0) share.transfer->Read(request).IgnoreError();
  }
  holds_steps_back_ = false;
  steps_may_run_.set_value();
}

}  // namespace troupe
