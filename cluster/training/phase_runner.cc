#include "cluster/training/phase_runner.h"

#include <algorithm>

namespace troupe {

void Stretch::Took(int64_t steps, Clock::duration time) {
  using Duration = std::chrono::duration<double>;
  constexpr Duration kWanted(0.1);
  // Quick steps can turn slow at once, as when a machine gets busy.
  constexpr double kMostSteps = 200;
  step_time_ = time / steps;
  steps_ = static_cast<int64_t>(
      std::clamp(kWanted / Duration(step_time_), 1.0,
                 std::min(4.0 * static_cast<double>(steps_), kMostSteps)));
}

absl::Status PhaseRunner::Compile() {
  if (phase_.full_batch) {
    TROUPE_ASSIGN_OR_RETURN(full_batch_, session_.Compile(*phase_.full_batch));
  }
  if (phase_.last_batch) {
    TROUPE_ASSIGN_OR_RETURN(last_batch_, session_.Compile(*phase_.last_batch));
  }
  return absl::OkStatus();
}

std::vector<std::string> PhaseRunner::Notes() const {
  return full_batch_ != nullptr ? full_batch_->notes()
                                : std::vector<std::string>();
}

int64_t PhaseRunner::RowsOf(int64_t step) const {
  return IsLastBatch(step) ? phase_.rows % phase_.batch_size
                           : phase_.batch_size;
}

int64_t PhaseRunner::StepsAlike(int64_t first, int64_t count) const {
  if (last_batch_ == nullptr) return count;
  return std::clamp<int64_t>(
      phase_.full_steps() - first % phase_.steps_an_epoch(), 1, count);
}

absl::StatusOr<JobOutputs> PhaseRunner::Run(int64_t first, int64_t count,
                                            const RunOptions& options) {
  std::vector<Tensor> tensors;
  TROUPE_RETURN_IF_ERROR(
      (IsLastBatch(first) ? last_batch_ : full_batch_)
          ->Run({Tensor::Scalar(first), Tensor::Scalar(first + count)},
                &tensors, options));
  JobOutputs outputs;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].rank() != 0 && !phase_.gives_arrays) continue;
    if (const Tensor value = AsDoubles(tensors[i]); value.has_value())
      outputs[phase_.labels[i]] = value;
  }
  return outputs;
}

absl::StatusOr<std::optional<JobOutputs>> PhaseRunner::RunEpoch(
    const CancellationToken* stop) {
  TROUPE_RETURN_IF_ERROR(Begin());
  JobOutputs outputs;
  std::map<std::string, double> sums;
  Stretch stretch;
  for (int64_t step = 0, end = phase_.steps_an_epoch(); step < end;) {
    if (stop != nullptr && stop->cancelled()) return std::nullopt;
    const int64_t count =
        phase_.accumulates
            ? StepsAlike(step, std::min(stretch.steps(), end - step))
            : 1;
    const Clock::time_point start = Clock::now();
    TROUPE_ASSIGN_OR_RETURN(outputs, Run(step, count));
    stretch.Took(count, Clock::now() - start);
    if (!phase_.accumulates) {
      for (const auto& [name, value] : outputs)
        sums[name] +=
            value.scalar<double>() * static_cast<double>(RowsOf(step));
    }
    step += count;
  }
  for (const auto& [name, sum] : sums)
    outputs[name] = Tensor::Scalar(sum / static_cast<double>(phase_.rows));
  TROUPE_RETURN_IF_ERROR(End());
  return outputs;
}

bool PhaseRunner::IsLastBatch(int64_t step) const {
  return step % phase_.steps_an_epoch() == phase_.full_steps();
}

absl::Status PhaseRunner::RunForEffects(
    const std::vector<std::string>& fetches) {
  std::vector<Tensor> unused;
  return fetches.empty() ? absl::OkStatus()
                         : session_.Run({}, fetches, {}, &unused);
}

}  // namespace troupe
