#include "troupe/callable.h"

#include <utility>

#include "actors/client/client.h"
#include "actors/client/plan_handle.h"
#include "client/cpp/snapshot.h"

namespace troupe {
namespace {

absl::Status NullCallable() {
  return FailedPrecondition("the callable is null: it was reset or moved from");
}

}  // namespace

Callable& Callable::operator=(Callable&& other) noexcept {
  if (this != &other) {
    Reset().IgnoreError();
    plan_ = std::move(other.plan_);
  }
  return *this;
}

Callable::~Callable() { Reset().IgnoreError(); }

CallableHandle Callable::handle() const {
  return IsNull() ? 0 : plan_->handle();
}

absl::Status Callable::Reset() {
  return IsNull() ? absl::OkStatus() : std::exchange(plan_, nullptr)->Release();
}

const ProgramShape& Callable::GetProgramShape() const {
  static const auto* const kEmpty = new ProgramShape;
  return IsNull() ? *kEmpty : plan_->shape();
}

absl::Status Callable::Run(absl::Span<const Tensor> feeds,
                           std::vector<Tensor>* fetches,
                           const RunOptions& options) const {
  return IsNull() ? NullCallable() : plan_->Run(feeds, fetches, options);
}

absl::Status Callable::RunInto(absl::Span<const Tensor> feeds,
                               absl::Span<Tensor> buffers,
                               const RunOptions& options) const {
  if (IsNull()) return NullCallable();
  const std::vector<TensorSpec>& specs = plan_->shape().results;
  if (buffers.size() != specs.size()) {
    return InvalidArgument("the callable has ", specs.size(),
                           " results, but was given ", buffers.size(),
                           " buffers");
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    if (!buffers[i].has_value() || buffers[i].dtype() != specs[i].dtype) {
      return InvalidArgument("the buffer for '", specs[i].name,
                             "' must be a tensor of type ", specs[i].dtype);
    }
  }
  std::vector<Tensor> results;
  TROUPE_RETURN_IF_ERROR(plan_->Run(feeds, &results, options));
  for (size_t i = 0; i < specs.size(); ++i) {
    if (buffers[i].shape() != results[i].shape()) {
      return InvalidArgument("'", specs[i].name, "' has shape ",
                             results[i].shape(), ", but its buffer has ",
                             buffers[i].shape());
    }
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    if (results[i].raw() != buffers[i].raw())
      CopyElements(specs[i].dtype, results[i].raw(), buffers[i].raw(),
                   results[i].size());
  }
  return absl::OkStatus();
}

std::future<absl::StatusOr<std::vector<Tensor>>> Callable::RunAsync(
    std::vector<Tensor> feeds, const RunOptions& options) const {
  using Result = absl::StatusOr<std::vector<Tensor>>;
  const auto promise = std::make_shared<std::promise<Result>>();
  std::future<Result> future = promise->get_future();
  if (IsNull()) {
    promise->set_value(NullCallable());
  } else {
    plan_->RunAsync(std::move(feeds), options, [promise](Result result) {
      promise->set_value(std::move(result));
    });
  }
  return future;
}

absl::Status Callable::Publish(
    const std::string& name, const std::vector<std::string>& feed_labels,
    const std::vector<std::string>& fetch_labels) const {
  if (IsNull()) return NullCallable();
  TROUPE_RETURN_IF_ERROR(PlanHandle::Use(*plan_).status());
  pb::PublishRequest publish;
  publish.set_handle(plan_->handle());
  publish.set_name(name);
  publish.mutable_feed_label()->Add(feed_labels.begin(), feed_labels.end());
  publish.mutable_fetch_label()->Add(fetch_labels.begin(), fetch_labels.end());
  return plan_->client()->CallMaster(publish).status();
}

absl::StatusOr<std::string> Callable::Snapshot(
    const SnapshotOptions& options) const {
  if (IsNull()) return NullCallable();
  return TakeSnapshot(*plan_, options.variables);
}

}  // namespace troupe
