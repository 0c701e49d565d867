#include "actors/client/partial_run.h"

#include <algorithm>

#include "actors/client/client.h"
#include "runtime/graph/tensor_name.h"

namespace troupe {
namespace {

// Finds `name` among `specs` and marks it as taken.
absl::StatusOr<int> Claim(const std::string& name,
                          const std::vector<TensorSpec>& specs,
                          std::vector<bool>& taken, const char* verb) {
  const std::string wanted = TensorName::Parse(name).ToString();
  bool declared = false;
  for (int i = 0; i < std::ssize(specs); ++i) {
    if (TensorName::Parse(specs[i].name).ToString() != wanted) continue;
    declared = true;
    if (taken[i]) continue;
    taken[i] = true;
    return i;
  }
  if (declared)
    return InvalidArgument("'", wanted, "' has already been ", verb,
                           " in this partial run");
  return InvalidArgument("'", wanted, "' cannot be ", verb,
                         ": it was not named when the partial run was set up");
}

bool All(const std::vector<bool>& marks) {
  return std::find(marks.begin(), marks.end(), false) == marks.end();
}

}  // namespace

PartialRun::PartialRun(std::shared_ptr<PlanHandle> plan)
    : plan_(std::move(plan)),
      fed_(plan_->shape().parameters.size()),
      fetched_(plan_->shape().results.size()),
      step_(plan_->client_->steps(), plan_->route_, Message::kStreamFetches) {}

absl::Status PartialRun::Stage(
    const std::vector<std::pair<std::string, Tensor>>& feeds,
    const std::vector<std::string>& fetch, std::vector<Tensor>* fetches,
    const RunOptions& options) {
  const LockGuard lock(mutex_);
  const PlanHandle::Use use(*plan_);
  TROUPE_RETURN_IF_ERROR(use.status());
  if (ended_) return InvalidArgument("the partial run has ended");
  if (fetches == nullptr && !fetch.empty())
    return InvalidArgument("there is no place for the fetches");
  const ProgramShape& shape = plan_->shape();
  std::vector<bool> fed = fed_;
  std::vector<Tensor> values(fed.size());
  for (const auto& [name, value] : feeds) {
    TROUPE_ASSIGN_OR_RETURN(const int index,
                            Claim(name, shape.parameters, fed, "fed"));
    TROUPE_RETURN_IF_ERROR(plan_->CheckFeed(index, value));
    values[index] = value;
  }
  TROUPE_RETURN_IF_ERROR(plan_->MakeSendable(absl::MakeSpan(values)));
  std::vector<bool> fetched = fetched_;
  std::vector<int> wanted;
  for (const std::string& name : fetch) {
    TROUPE_ASSIGN_OR_RETURN(wanted.emplace_back(),
                            Claim(name, shape.results, fetched, "fetched"));
    for (int feed : plan_->feeds_of_fetch_[wanted.back()]) {
      if (!fed[feed])
        return InvalidArgument("'", name, "' cannot be fetched until '",
                               shape.parameters[feed].name, "' is fed");
    }
  }
  fed_ = std::move(fed);
  fetched_ = std::move(fetched);
  // The last stage also waits for the targets.
  const bool last = All(fed_) && All(fetched_);
  const absl::Status status =
      step_.Advance(absl::MakeSpan(values), last ? nullptr : &wanted,
                    DeadlineAfter(options.timeout), options.cancellation);
  ended_ = last || !status.ok();
  if (!status.ok()) return plan_->Diagnose(status);
  if (fetches != nullptr) fetches->clear();
  for (int index : wanted) fetches->push_back(step_.TakeFetch(index));
  return status;
}

}  // namespace troupe
