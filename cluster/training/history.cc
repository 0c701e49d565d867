#include "cluster/training/history.h"

#include <algorithm>
#include <string>
#include <utility>

#include "cluster/training/prepare/job.h"
#include "cluster/training/progress_proto.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr char kHistoryKey[] = "troupe/history";
constexpr char kValidatedRowsKey[] = "troupe/validated_rows";

}  // namespace

absl::Status History::Add(JobValidation validation) {
  const JobValidation& added = all_.emplace_back(std::move(validation));
  if (monitor_.figure.empty()) return absl::OkStatus();
  const auto value = added.figures.find(monitor_.figure);
  if (value == added.figures.end())
    return BlameField(
        "validation.monitor",
        InvalidArgument("the validation of step ", added.step, " has no '",
                        monitor_.figure,
                        "' that is a single number; monitor another figure"));
  ++since_best_;
  if (monitor_.IsBetter(value->second, best_, rule_.min_delta())) {
    best_ = value->second;
    best_steps_.insert(added.step);
    since_best_ = 0;
  }
  return absl::OkStatus();
}

bool History::is_out_of_patience() const {
  // As in Keras, a patience of 0 is that of 1.
  return rule_.has_patience() && since_best_ >= std::max(rule_.patience(), 1);
}

absl::StatusOr<bool> History::ReadFrom(const JobCheckpoint& checkpoint) {
  const auto found = checkpoint.tensors.find(kHistoryKey);
  if (found == checkpoint.tensors.end()) return true;
  if (const auto stored = checkpoint.tensors.find(kValidatedRowsKey);
      stored != checkpoint.tensors.end()) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor rows, stored->second.ReadAll());
    if (rows.dtype() != DType::kInt64 || rows.size() != 1 ||
        rows.scalar<int64_t>() != rows_)
      return false;
  }
  TROUPE_ASSIGN_OR_RETURN(const Tensor bytes, found->second.ReadAll());
  pb::JobRecord::Progress proto;
  if (bytes.dtype() != DType::kString || bytes.size() != 1 ||
      !proto.ParseFromString(bytes.scalar<std::string>()))
    return DataLoss("the checkpoint of step ", checkpoint.step,
                    " has a damaged history; remove it");
  JobProgress stored = DecodeProgress(proto);
  for (JobValidation& validation : stored.history)
    TROUPE_RETURN_IF_ERROR(Add(std::move(validation)));
  return true;
}

void History::WriteTo(JobCheckpoint& checkpoint) const {
  if (all_.empty()) return;
  checkpoint.tensors[kValidatedRowsKey] =
      TensorSource::Of(Tensor::Scalar(rows_));
  checkpoint.tensors[kHistoryKey] = TensorSource::Of(
      Tensor::Scalar(EncodeProgress({.history = all_}).SerializeAsString()));
}

}  // namespace troupe
