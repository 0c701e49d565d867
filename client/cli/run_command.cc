#include <algorithm>
#include <iostream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "client/cli/cluster_commands.h"
#include "client/cli/model_commands.h"
#include "client/cli/timeline.h"
#include "runtime/io/array_file.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/lossless_convert.h"

namespace troupe {
namespace {

constexpr int64_t kMaxPrintedElements = 20;
constexpr int64_t kMaxJsonElements = 10'000;

absl::StatusOr<Tensor> ReadFeed(const std::string& label,
                                const std::string& file,
                                const TensorSpec& spec) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> members,
                          ListArrays(file));
  TROUPE_ASSIGN_OR_RETURN(Tensor array,
                          ReadArray(file, members.size() > 1 ? label : ""));
  if (!spec.shape.Accepts(array.shape())) {
    return InvalidArgument(file, " has shape ", array.shape(), ", but '", label,
                           "' must have ", spec.shape);
  }
  // A mapped file would be copied again on every step.
  if (array.dtype() == spec.dtype || spec.dtype == DType::kInvalid)
    return Allocator().Copy(array);
  absl::StatusOr<Tensor> converted = ConvertLosslessly(array, spec.dtype);
  if (!converted.ok())
    return Annotate(converted.status(),
                    absl::StrCat(file, ", fed to '", label, "'"));
  return converted;
}

// The first `limit` elements; none of a type that JSON cannot show.
Json::Value Elements(const Tensor& tensor, int64_t limit) {
  Json::Value values = Json::arrayValue;
  const Tensor first =
      tensor.Reshaped({tensor.size()})->Rows(0, std::min(limit, tensor.size()));
  const bool is_whole =
      IsInteger(tensor.dtype()) && tensor.dtype() != DType::kUint64;
  Tensor wide =
      Tensor::Allocate(is_whole ? DType::kInt64 : DType::kDouble, first.shape())
          .value();
  const bool is_number =
      (IsInteger(tensor.dtype()) || IsFloating(tensor.dtype())) &&
      ConvertElements(first, wide).ok();
  for (int64_t i = 0; i < first.size(); ++i) {
    if (tensor.dtype() == DType::kString)
      values.append(first.data<std::string>()[i]);
    if (tensor.dtype() == DType::kBool) values.append(first.data<bool>()[i]);
    if (is_number)
      values.append(is_whole ? Json::Value(wide.data<int64_t>()[i])
                             : Json::Value(wide.data<double>()[i]));
  }
  return values;
}

void PrintResult(const std::string& label, const Tensor& tensor) {
  std::cout << label << " " << DTypeName(tensor.dtype())
            << ShapeText(tensor.shape()) << ":";
  for (const Json::Value& value : Elements(tensor, kMaxPrintedElements)) {
    if (value.isString()) {
      std::cout << " \"" << absl::Utf8SafeCEscape(value.asString()) << '"';
    } else {
      std::cout << " "
                << (value.type() == Json::realValue
                        ? absl::StrFormat("%g", value.asDouble())
                        : value.asString());
    }
  }
  std::cout << (tensor.size() > kMaxPrintedElements ? " ...\n" : "\n");
}

Json::Value TensorJson(const Tensor& tensor) {
  Json::Value json;
  json["dtype"] = DTypeName(tensor.dtype());
  Json::Value& shape = json["shape"] = Json::arrayValue;
  for (int64_t dim : tensor.shape()) shape.append(dim);
  if (tensor.size() <= kMaxJsonElements)
    json["values"] = Elements(tensor, kMaxJsonElements);
  return json;
}

absl::StatusOr<double> MicrosecondsAStep(const Callable& callable,
                                         const std::vector<Tensor>& feeds,
                                         const RunOptions& options,
                                         int64_t steps) {
  std::vector<Tensor> fetches;
  const Clock::time_point start = Clock::now();
  for (int64_t step = 0; step < steps; ++step)
    TROUPE_RETURN_IF_ERROR(callable.Run(feeds, &fetches, options));
  return std::chrono::duration<double, std::micro>(Clock::now() - start)
             .count() /
         static_cast<double>(steps);
}

absl::Status Report(const CommonFlags& common, const RunFlags& flags,
                    const NamedTensors& results,
                    std::optional<double> microseconds,
                    const RunMetadata& metadata) {
  if (!flags.trace.empty())
    TROUPE_RETURN_IF_ERROR(WriteTrace(metadata, flags.trace));
  if (!flags.out.empty()) TROUPE_RETURN_IF_ERROR(WriteNpz(flags.out, results));
  if (common.json) {
    Json::Value json;
    Json::Value& outputs = json["outputs"] = Json::objectValue;
    for (const auto& [label, tensor] : results)
      outputs[label] = TensorJson(tensor);
    if (microseconds) json["us_per_step"] = *microseconds;
    if (flags.profile) json["profile"] = ProfileOf(metadata);
    PrintJson(json);
    return absl::OkStatus();
  }
  for (const auto& [label, tensor] : results) PrintResult(label, tensor);
  if (microseconds)
    std::cout << absl::StrFormat("%.3f us a step, over %d steps\n",
                                 *microseconds, flags.repeat);
  if (flags.profile) PrintProfile(ProfileOf(metadata));
  return absl::OkStatus();
}

absl::Status CheckFeedFiles(const RequestedCallable& requested) {
  for (size_t i = 0; i < requested.feed_files.size(); ++i) {
    const std::string& label = requested.feed_labels[i];
    if (requested.feed_files[i].empty())
      return InvalidArgument("'", label, "' needs a file: --feed ", label,
                             "=FILE.npy");
  }
  return absl::OkStatus();
}

struct ReadyCallable {
  std::unique_ptr<Session> session;  // Null if it was attached to.
  RequestedCallable requested;
  Callable callable;
};

absl::StatusOr<ReadyCallable> Load(const Cluster& cluster,
                                   const std::string& model,
                                   const CallableFlags& flags,
                                   const std::vector<std::string>& init) {
  ReadyCallable ready;
  TROUPE_ASSIGN_OR_RETURN(ready.session,
                          Session::Load(model, {.on = cluster,
                                                .allow_soft_placement = true,
                                                .optimize = !flags.no_optimize,
                                                .tags = flags.tags}));
  TROUPE_ASSIGN_OR_RETURN(
      ready.requested,
      RequestedCallable::From(flags, ready.session->signatures()));
  TROUPE_ASSIGN_OR_RETURN(ready.callable,
                          ready.session->Compile(ready.requested.options));
  if (!init.empty())
    TROUPE_RETURN_IF_ERROR(ready.session->Run({}, {}, init, nullptr));
  return ready;
}

absl::StatusOr<ReadyCallable> Attach(const Cluster& cluster,
                                     const RunFlags& flags) {
  if (!flags.init.empty())
    return InvalidArgument(
        "--init belongs to 'troupe publish', not to --attach");
  if (!flags.restore.empty() || !flags.save.empty())
    return InvalidArgument("--restore and --save need a MODEL, not --attach");
  ReadyCallable ready;
  TROUPE_ASSIGN_OR_RETURN(ready.callable, cluster.Attach(flags.attach));
  TROUPE_ASSIGN_OR_RETURN(
      ready.requested, RequestedCallable::From(
                           flags.callable, ready.callable.GetProgramShape()));
  return ready;
}

absl::Status RunAndReport(const CommonFlags& common, const RunFlags& flags,
                          const ReadyCallable& ready) {
  const auto& [session, requested, callable] = ready;
  TROUPE_RETURN_IF_ERROR(CheckFeedFiles(requested));
  if (!flags.restore.empty())
    TROUPE_RETURN_IF_ERROR(session->RestoreCheckpoint(flags.restore));
  std::vector<Tensor> feeds;
  for (const TensorSpec& spec : callable.GetProgramShape().parameters) {
    TROUPE_ASSIGN_OR_RETURN(Tensor feed,
                            ReadFeed(requested.feed_labels[feeds.size()],
                                     requested.feed_files[feeds.size()], spec));
    feeds.push_back(std::move(feed));
  }

  const RunOptions options = {
      .timeout = std::chrono::duration_cast<Clock::duration>(
          std::chrono::duration<double>(flags.timeout))};
  RunMetadata metadata;
  RunOptions last = options;
  if (flags.profile || !flags.trace.empty()) last.metadata = &metadata;
  std::vector<Tensor> fetches;
  TROUPE_RETURN_IF_ERROR(
      callable.Run(feeds, &fetches, flags.repeat == 0 ? last : options));
  NamedTensors results;
  for (size_t i = 0; i < fetches.size(); ++i)
    results.emplace_back(requested.fetch_labels[i], std::move(fetches[i]));
  std::optional<double> microseconds;
  if (flags.repeat > 0) {
    TROUPE_ASSIGN_OR_RETURN(
        microseconds,
        MicrosecondsAStep(callable, feeds, options, flags.repeat));
    // Tracing takes time, so it has a step of its own.
    if (last.metadata != nullptr)
      TROUPE_RETURN_IF_ERROR(callable.Run(feeds, &fetches, last));
  }
  if (!flags.save.empty())
    TROUPE_RETURN_IF_ERROR(session->SaveCheckpoint(flags.save));
  return Report(common, flags, results, microseconds, metadata);
}

}  // namespace

absl::Status RunModel(const CommonFlags& common, const RunFlags& flags) {
  if (flags.repeat < 0 || !(flags.timeout >= 0 && flags.timeout < 1e9))
    return InvalidArgument("--repeat and --timeout cannot be negative");
  if (flags.model.has_value() != flags.attach.empty())
    return InvalidArgument("give either a MODEL or --attach NAME");
  TROUPE_ASSIGN_OR_RETURN(const Cluster cluster,
                          flags.model ? Cluster::Connect(common.cluster)
                                      : ConnectToStanding(common));
  if (!cluster.is_client()) return cluster.Serve();
  TROUPE_ASSIGN_OR_RETURN(
      const ReadyCallable ready,
      flags.model ? Load(cluster, *flags.model, flags.callable, flags.init)
                  : Attach(cluster, flags));
  return RunAndReport(common, flags, ready);
}

absl::Status PublishModel(const CommonFlags& common,
                          const PublishFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(const Cluster cluster, ConnectToStanding(common));
  TROUPE_ASSIGN_OR_RETURN(
      const ReadyCallable ready,
      Load(cluster, flags.callable.model, flags.callable, flags.init));
  TROUPE_RETURN_IF_ERROR(ready.callable.Publish(
      flags.name, ready.requested.feed_labels, ready.requested.fetch_labels));
  return ReportDone(common);
}

}  // namespace troupe
