// The functions of troupe/c_api.h.
#include <utility>
#include <vector>

#include "client/c/session.h"
#include "troupe/c_api.h"

struct Troupe_Cancellation {
  troupe::CancellationToken token;
};

struct Troupe_Callable {
  troupe::Callable callable;
  std::chrono::nanoseconds timeout;  // Its session's.
};

namespace troupe::c {
namespace {

Troupe_Callable* Wrap(absl::StatusOr<Callable> callable,
                      const TF_Session& session, TF_Status* status) {
  return Report(callable.status(), status)
             ? new Troupe_Callable{*std::move(callable), session.timeout}
             : nullptr;
}

Troupe_TensorSpec SpecAt(const std::vector<TensorSpec>& specs, int index) {
  if (index < 0 || index >= Count(specs)) return {};
  const TensorSpec& spec = specs[index];
  return {spec.name.c_str(), static_cast<TF_DataType>(spec.dtype),
          spec.shape.rank(), spec.shape.dims().data()};
}

RunOptions OptionsFor(const Troupe_Callable& callable,
                      const Troupe_RunOptions* given) {
  RunOptions options = {.timeout = callable.timeout};
  if (given == nullptr) return options;
  if (given->timeout_ms > 0) options.timeout = Timeout(given->timeout_ms);
  if (given->cancellation != nullptr)
    options.cancellation = &given->cancellation->token;
  return options;
}

}  // namespace

extern "C" {

void Troupe_SessionOptionsShareContainer(TF_SessionOptions* options,
                                         const char* container) {
  options->session.shared_containers.emplace_back(container);
}

Troupe_Cancellation* Troupe_NewCancellation() {
  return new Troupe_Cancellation;
}

void Troupe_Cancel(Troupe_Cancellation* cancellation) {
  cancellation->token.Cancel();
}

void Troupe_DeleteCancellation(Troupe_Cancellation* cancellation) {
  delete cancellation;
}

Troupe_Callable* Troupe_MakeCallable(TF_Session* session,
                                     const TF_Output* feeds, int num_feeds,
                                     const TF_Output* fetches, int num_fetches,
                                     const TF_Operation* const* targets,
                                     int num_targets, TF_Status* status) {
  const absl::StatusOr<CallableOptions> names =
      session->Name({Array(feeds, num_feeds), Array(fetches, num_fetches),
                     Array(targets, num_targets)});
  return Report(names.status(), status)
             ? Wrap(session->session->Compile(*names), *session, status)
             : nullptr;
}

Troupe_Callable* Troupe_MakeSignatureCallable(TF_Session* session,
                                              const char* signature,
                                              TF_Status* status) {
  return Wrap(session->session->CompileSignature(signature), *session, status);
}

void Troupe_ReleaseCallable(Troupe_Callable* callable, TF_Status* status) {
  Report(callable != nullptr ? callable->callable.Reset() : absl::OkStatus(),
         status);
  delete callable;
}

int Troupe_CallableNumFeeds(const Troupe_Callable* callable) {
  return Count(callable->callable.GetProgramShape().parameters);
}

Troupe_TensorSpec Troupe_CallableFeed(const Troupe_Callable* callable,
                                      int index) {
  return SpecAt(callable->callable.GetProgramShape().parameters, index);
}

int Troupe_CallableNumFetches(const Troupe_Callable* callable) {
  return Count(callable->callable.GetProgramShape().results);
}

Troupe_TensorSpec Troupe_CallableFetch(const Troupe_Callable* callable,
                                       int index) {
  return SpecAt(callable->callable.GetProgramShape().results, index);
}

void Troupe_RunCallable(const Troupe_Callable* callable,
                        const Troupe_RunOptions* options,
                        TF_Tensor* const* feeds, int num_feeds,
                        TF_Tensor** fetches, int num_fetches,
                        TF_Status* status) {
  const auto run = [&](absl::Span<Tensor> inputs, std::vector<Tensor>* results,
                       const RunOptions& run_options) {
    if (const int count = Troupe_CallableNumFetches(callable);
        num_fetches != count)
      return InvalidArgument("the callable has ", count, " fetches, not ",
                             num_fetches);
    return callable->callable.Run(inputs, results, run_options);
  };
  Report(RunFromC({OptionsFor(*callable, options), nullptr,
                   Array(feeds, num_feeds), Array(fetches, num_fetches)},
                  run),
         status);
}

void Troupe_RunCallableInto(const Troupe_Callable* callable,
                            const Troupe_RunOptions* options,
                            TF_Tensor* const* feeds, int num_feeds,
                            TF_Tensor* const* buffers, int num_buffers,
                            TF_Status* status) {
  const auto run = [&](absl::Span<Tensor> inputs,
                       std::vector<Tensor>* /*results*/,
                       const RunOptions& run_options) {
    absl::InlinedVector<Tensor, 8> views;
    for (const TF_Tensor* buffer : Array(buffers, num_buffers)) {
      if (buffer == nullptr || buffer->string_shape)
        return InvalidArgument("buffer ", views.size(),
                               " must be a numeric tensor");
      views.push_back(buffer->elements);
    }
    return callable->callable.RunInto(inputs, absl::MakeSpan(views),
                                      run_options);
  };
  Report(RunFromC(
             {OptionsFor(*callable, options), nullptr, Array(feeds, num_feeds)},
             run),
         status);
}

}  // extern "C"
}  // namespace troupe::c
