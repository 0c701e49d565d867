// The runs that name their tensors on each call: partial runs, and those of the
// deprecated session.
#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "client/c/session.h"
#include "proto/graph.pb.h"

namespace troupe::c {
namespace {

// What the handle of a partial run points at.
struct PartialRun {
  char text[24] = {};  // The handle in decimal, so that a copy of it works too.
  PartialRunHandle handle;
  std::weak_ptr<Session> session;
};
static_assert(std::is_standard_layout_v<PartialRun>);

std::vector<std::string> Strings(const char** texts, int count) {
  const auto items = Array(texts, count);
  return {items.begin(), items.end()};
}

NamedTensors Pair(const std::vector<std::string>& names,
                  absl::Span<Tensor> tensors) {
  NamedTensors pairs;
  for (size_t i = 0; i < names.size(); ++i)
    pairs.emplace_back(names[i], std::move(tensors[i]));
  return pairs;
}

absl::StatusOr<const char*> StartPartialRun(
    const SessionBase& base, absl::StatusOr<CallableOptions> names) {
  TROUPE_RETURN_IF_ERROR(base.CheckOpen());
  TROUPE_RETURN_IF_ERROR(names.status());
  names->any_feed_shape = true;
  TROUPE_ASSIGN_OR_RETURN(
      const PartialRunHandle handle,
      base.session->PRunSetupWithin(*names, {base.timeout}));
  auto* run = new PartialRun{.handle = handle, .session = base.session};
  std::ranges::copy(absl::StrCat(handle), run->text);
  return run->text;
}

// Targets run as soon as they can, so a step need not name them.
absl::Status StepPartialRun(const SessionBase& base, const char* text,
                            const absl::StatusOr<CallableOptions>& names,
                            const RunArguments& arguments) {
  return RunFromC(
      arguments, [&](absl::Span<Tensor> feeds, std::vector<Tensor>* fetches,
                     const RunOptions& options) {
        TROUPE_RETURN_IF_ERROR(base.CheckOpen());
        TROUPE_RETURN_IF_ERROR(names.status());
        PartialRunHandle handle = 0;
        if (!absl::SimpleAtoi(absl::NullSafeStringView(text), &handle))
          return InvalidArgument(
              "that is not the handle of a partial run; set one up first");
        return base.session->PRun(handle, Pair(names->feed, feeds),
                                  names->fetch, fetches, options);
      });
}

absl::StatusOr<TF_DeprecatedSession*> NewDeprecatedSession(
    const TF_SessionOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(const DeviceView devices, DeviceView::For(options));
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                          Session::Create("", devices.Apply(options.session)));
  return new TF_DeprecatedSession{
      {std::move(session), options.timeout, devices}};
}

absl::Status ExtendDeprecated(const SessionBase& base,
                              absl::string_view graph_def) {
  if (base.devices.cpus == 1) return base.session->Extend(graph_def);
  pb::GraphDef parsed;
  TROUPE_RETURN_IF_ERROR(Parse(graph_def, "GraphDef", parsed));
  base.devices.Translate(parsed);
  return base.session->Extend(parsed.SerializeAsString());
}

absl::Status RunNamed(SessionBase& base, const CallableOptions& names,
                      absl::Span<const Tensor> feeds,
                      std::vector<Tensor>* fetches, const RunOptions& options) {
  TROUPE_RETURN_IF_ERROR(base.CheckOpen());
  CallableCache::Key key;
  for (const auto* list : {&names.feed, &names.fetch, &names.target}) {
    key.push_back(std::ssize(*list));
    for (const std::string& name : *list)
      key.insert(key.end(), name.c_str(), name.c_str() + name.size() + 1);
  }
  return base.callables.Run(
      *base.session, std::move(key),
      [&]() -> absl::StatusOr<CallableOptions> { return names; }, feeds,
      fetches, RunBudget(options));
}

}  // namespace

extern "C" {

void TF_SessionPRunSetup(TF_Session* session, const TF_Output* inputs,
                         int num_inputs, const TF_Output* outputs,
                         int num_outputs, const TF_Operation* const* targets,
                         int num_targets, const char** handle,
                         TF_Status* status) {
  const Endpoints endpoints = {Array(inputs, num_inputs),
                               Array(outputs, num_outputs),
                               Array(targets, num_targets)};
  *handle =
      ValueOr(StartPartialRun(*session, session->Name(endpoints)), status);
}

void TF_SessionPRun(TF_Session* session, const char* handle,
                    const TF_Output* inputs, TF_Tensor* const* input_values,
                    int num_inputs, const TF_Output* outputs,
                    TF_Tensor** output_values, int num_outputs,
                    const TF_Operation* const* /*targets*/, int /*num_targets*/,
                    TF_Status* status) {
  const RunArguments arguments = {{session->timeout},
                                  nullptr,
                                  Array(input_values, num_inputs),
                                  Array(output_values, num_outputs)};
  Report(StepPartialRun(*session, handle,
                        session->Name({Array(inputs, num_inputs),
                                       Array(outputs, num_outputs)}),
                        arguments),
         status);
}

void TF_DeletePRunHandle(const char* handle) {
  const std::unique_ptr<const PartialRun> run(
      reinterpret_cast<const PartialRun*>(handle));
  if (run == nullptr) return;
  if (const std::shared_ptr<Session> session = run->session.lock())
    session->AbandonPRun(run->handle);
}

TF_DeprecatedSession* TF_NewDeprecatedSession(const TF_SessionOptions* options,
                                              TF_Status* status) {
  return ValueOr(NewDeprecatedSession(*options), status);
}

void TF_CloseDeprecatedSession(TF_DeprecatedSession* session,
                               TF_Status* status) {
  Report(session->Close(), status);
}

void TF_DeleteDeprecatedSession(TF_DeprecatedSession* session,
                                TF_Status* status) {
  delete session;
  Report(absl::OkStatus(), status);
}

void TF_ExtendGraph(TF_DeprecatedSession* session, const void* graph_def,
                    size_t length, TF_Status* status) {
  Report(ExtendDeprecated(*session, Bytes(graph_def, length)), status);
}

void TF_Run(TF_DeprecatedSession* session, const TF_Buffer* run_options,
            const char** input_names, TF_Tensor** inputs, int num_inputs,
            const char** output_names, TF_Tensor** outputs, int num_outputs,
            const char** target_names, int num_targets, TF_Buffer* run_metadata,
            TF_Status* status) {
  const auto run = [&](absl::Span<Tensor> feeds, std::vector<Tensor>* fetches,
                       const RunOptions& options) {
    return RunNamed(
        *session,
        {Strings(input_names, num_inputs), Strings(output_names, num_outputs),
         Strings(target_names, num_targets)},
        feeds, fetches, options);
  };
  Report(RunFromC({{session->timeout},
                   run_options,
                   Array(inputs, num_inputs),
                   Array(outputs, num_outputs),
                   run_metadata},
                  run),
         status);
}

void TF_PRunSetup(TF_DeprecatedSession* session, const char** input_names,
                  int num_inputs, const char** output_names, int num_outputs,
                  const char** target_names, int num_targets,
                  const char** handle, TF_Status* status) {
  const CallableOptions names = {Strings(input_names, num_inputs),
                                 Strings(output_names, num_outputs),
                                 Strings(target_names, num_targets)};
  *handle = ValueOr(StartPartialRun(*session, names), status);
}

void TF_PRun(TF_DeprecatedSession* session, const char* handle,
             const char** input_names, TF_Tensor** inputs, int num_inputs,
             const char** output_names, TF_Tensor** outputs, int num_outputs,
             const char** /*target_names*/, int /*num_targets*/,
             TF_Status* status) {
  const CallableOptions names = {Strings(input_names, num_inputs),
                                 Strings(output_names, num_outputs)};
  Report(StepPartialRun(*session, handle, names,
                        {{session->timeout},
                         nullptr,
                         Array(inputs, num_inputs),
                         Array(outputs, num_outputs)}),
         status);
}

}  // extern "C"
}  // namespace troupe::c
