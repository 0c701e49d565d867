#include "runtime/data/batch/batch_reader.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "proto/data.pb.h"
#include "runtime/core/status.h"
#include "runtime/data/batch/read_ahead.h"
#include "runtime/data/batch/row_order.h"

namespace troupe {
namespace {

constexpr double kBytesAheadForEachThread = 2 << 20;
constexpr double kMostBytesAhead = 16 << 20;
constexpr double kMostStepsAhead = 1024;

class SourceReader final : public BatchReader {
 public:
  SourceReader(pb::Source source, RowOrder order, const SourceTools& tools)
      : source_(std::move(source)), order_(std::move(order)), tools_(tools) {}

  absl::Status Open(const StopSignal& stop) {
    TROUPE_ASSIGN_OR_RETURN(rows_, RowSource::Open(source_, tools_, stop));
    if (RowsOf(source_) == source_.order().rows()) return absl::OkStatus();
    return InvalidArgument("the order is not that of the data's rows");
  }

  absl::StatusOr<Tensor> Read(int64_t step, int64_t first, int64_t count,
                              int64_t field, const StopSignal& stop) override {
    if (field < 0 || field >= source_.field_size())
      return InvalidArgument("the data has no field ", field);
    if (count < 1 || !order_.HasRows(step, first, count))
      return OutOfRange(source_.has_images() ? source_.images().path()
                                             : source_.file(0).path(),
                        " has ", source_.order().rows(),
                        " rows, and so no batch for step ", step);
    if (!rows_->is_in_memory())
      return AheadOf(first, count).Take(step, static_cast<int>(field), stop);
    TROUPE_ASSIGN_OR_RETURN(std::vector<RowBatch> batches,
                            ReadSteps({step}, first, count, stop));
    return std::move(batches[0].fields[field]);
  }

 private:
  absl::StatusOr<std::vector<RowBatch>> ReadSteps(
      absl::Span<const int64_t> steps, int64_t first, int64_t count,
      const StopSignal& stop) const {
    std::vector<RowBatch> batches;
    batches.reserve(steps.size());
    for (const int64_t step : steps) {
      TROUPE_ASSIGN_OR_RETURN(
          batches.emplace_back(),
          RowBatch::Allocate(source_, order_.Rows(step, first, count),
                             tools_.device->allocator()));
    }
    TROUPE_RETURN_IF_ERROR(rows_->Read(absl::MakeSpan(batches), stop));
    return batches;
  }

  ReadAhead& AheadOf(int64_t first, int64_t count) {
    const LockGuard lock(mutex_);
    std::unique_ptr<ReadAhead>& ahead = shares_[{first, count}];
    if (ahead == nullptr)
      ahead = std::make_unique<ReadAhead>(
          [this, first, count](absl::Span<const int64_t> steps,
                               const StopSignal& stop) {
            return ReadSteps(steps, first, count, stop);
          },
          [this, first, count](int64_t step) {
            return order_.HasRows(step, first, count);
          },
          StepsAhead());
    return *ahead;
  }

  // It goes by the whole batch, since a device may read all its shares.
  int64_t StepsAhead() const {
    // A device's limit is for its steps.
    if (tools_.device->allocator().has_own_limit()) return 1;
    double row_bytes = sizeof(int64_t);
    for (const pb::SourceField& field : source_.field())
      row_bytes += std::max(static_cast<double>(field.row_bytes()), 0.0);
    const double bytes =
        std::min(kBytesAheadForEachThread * (tools_.device->threads() + 1),
                 kMostBytesAhead);
    return static_cast<int64_t>(std::clamp(
        bytes / row_bytes / static_cast<double>(source_.order().batch_size()),
        2.0, kMostStepsAhead));
  }

  const pb::Source source_;
  const RowOrder order_;
  const SourceTools tools_;
  std::unique_ptr<RowSource> rows_;
  Mutex mutex_;
  // By their first row and their number of rows. They go before what they read.
  std::map<std::pair<int64_t, int64_t>, std::unique_ptr<ReadAhead>> shares_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<BatchReader>> BatchReader::Open(
    const std::string& description, const SourceTools& tools,
    const StopSignal& stop) {
  pb::Source source;
  if (!source.ParseFromString(description))
    return InvalidArgument("the description of the data cannot be parsed");
  TROUPE_ASSIGN_OR_RETURN(RowOrder order, RowOrder::Create(source.order()));
  auto reader = std::make_unique<SourceReader>(std::move(source),
                                               std::move(order), tools);
  TROUPE_RETURN_IF_ERROR(reader->Open(stop));
  return reader;
}

}  // namespace troupe
