// `troupe serve`, with its own flags and those of TensorFlow Serving.

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>
#include <memory>
#include <optional>

#include "absl/strings/str_split.h"
#include "client/cli/command.h"
#include "client/cli/interruption.h"
#include "client/cli/output.h"
#include "client/cli/program.h"
#include "runtime/core/status.h"
#include "runtime/io/model/model_folder.h"
#include "runtime/io/user_path.h"

namespace troupe {
namespace {

constexpr char kUsualHttp[] = "127.0.0.1:8501";
constexpr char kUsualGrpc[] = "127.0.0.1:8500";

// They tune what Troupe arranges for itself, and change no answer.
constexpr const char* kNeedlessFlags[] = {
    "--enable_profiler",
    "--flush_filesystem_caches",
    "--grpc_max_threads",
    "--load_retry_interval_micros",
    "--max_num_load_retries",
    "--num_load_threads",
    "--num_unload_threads",
    "--per_process_gpu_memory_fraction",
    "--remove_unused_fields_from_bundle_metagraph",
    "--rest_api_num_threads",
    "--tensorflow_inter_op_parallelism",
    "--xla_cpu_compilation_enabled"};

struct ServeFlags {
  ServerOptions options;
  std::optional<std::string> model;
  std::optional<int> max_batch;
  std::optional<std::string> token_file;

  // TensorFlow Serving's.
  std::optional<int> port;
  std::optional<int> rest_api_port;
  std::string model_base_path;
  std::string tags;
  std::optional<int> poll_seconds;
  int config_poll_seconds = 0;
  std::optional<int> rest_timeout_ms;
  int threads = 0;
  bool enable_batching = true;
  std::map<std::string, std::optional<std::string>> needless;
};

std::string VariableOr(const char* name, const char* otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

absl::StatusOr<std::string> NameOfFolder(const std::string& path) {
  TROUPE_ASSIGN_OR_RETURN(const std::string absolute, AbsoluteUserPath(path));
  std::filesystem::path folder =
      std::filesystem::path(absolute).lexically_normal();
  if (!folder.has_filename() || IsNamedAsSavedModel(folder))
    folder = folder.parent_path();
  return folder.filename().string();
}

absl::Status ChooseModel(const ServeFlags& flags, ServerOptions& options) {
  if (flags.model) {
    if (!flags.model_base_path.empty() || !options.config_file.empty())
      return InvalidArgument(
          "give only one of MODEL, --model_base_path and --model_config_file");
    options.path = *flags.model;
    if (options.name.empty()) {
      TROUPE_ASSIGN_OR_RETURN(options.name, NameOfFolder(options.path));
    }
  } else if (!options.config_file.empty()) {
    // TensorFlow Serving's image passes a name and a path even so.
    options.name.clear();
  } else if (!flags.model_base_path.empty()) {
    options.path = flags.model_base_path;
    if (options.name.empty()) options.name = "default";
  } else if (const std::string name = VariableOr("MODEL_NAME", "");
             !name.empty()) {
    options.path = VariableOr("MODEL_BASE_PATH", "/models") + "/" + name;
    if (options.name.empty()) options.name = name;
  } else {
    return InvalidArgument(
        "there is no model to serve; give its folder, --model_base_path or "
        "--model_config_file");
  }
  return absl::OkStatus();
}

absl::Status ChooseAddresses(const ServeFlags& flags, FrontOptions& front) {
  if ((flags.rest_api_port && !front.http.empty()) ||
      (flags.port && !front.grpc.empty()))
    return InvalidArgument(
        "--rest_api_port stands for --http, and --port for --grpc; give only "
        "one of each pair");
  if (!flags.port && !flags.rest_api_port) {
    if (front.http.empty() && front.grpc.empty())
      std::tie(front.http, front.grpc) = std::pair(kUsualHttp, kUsualGrpc);
    return absl::OkStatus();
  }
  if (flags.rest_api_port.value_or(0) != 0)
    front.http = absl::StrCat("0.0.0.0:", *flags.rest_api_port);
  if (flags.port.value_or(0) != 0)
    front.grpc = absl::StrCat("0.0.0.0:", *flags.port);
  if (!flags.port && front.grpc.empty()) front.grpc = kUsualGrpc;
  if (!front.http.empty() || !front.grpc.empty()) return absl::OkStatus();
  return InvalidArgument(
      "a --port or --rest_api_port of 0 is off, so nothing would listen; for "
      "any free port, give --http 127.0.0.1:0");
}

absl::Status ChooseRunning(const ServeFlags& flags, ServerOptions& options) {
  ModelOptions& models = options.models;
  if (models.replicas < 1 || flags.max_batch.value_or(1) < 1 ||
      models.queue.requests < 1)
    return InvalidArgument(
        "--replicas, --max-batch and --max-queue must each be 1 or more");
  if (flags.max_batch || !flags.enable_batching) {
    if (!options.batching_file.empty())
      std::cerr << "troupe: --batching_parameters_file is not read, since "
                   "another flag sets the batch's size\n";
    options.batching_file.clear();
    models.queue.batch_rows = flags.max_batch.value_or(1);
  }
  if (flags.threads > 0) models.cluster.threads = flags.threads;
  models.tags = absl::StrSplit(flags.tags, ',', absl::SkipEmpty());
  if (flags.poll_seconds)
    models.poll_interval =
        std::chrono::seconds(std::max(*flags.poll_seconds, 0));
  options.config_poll_interval =
      std::chrono::seconds(std::max(flags.config_poll_seconds, 0));
  if (flags.rest_timeout_ms)
    options.front.rest_timeout =
        std::chrono::milliseconds(std::max(*flags.rest_timeout_ms, 0));
  return absl::OkStatus();
}

absl::Status Serve(const CliProgram& program, const ServeFlags& flags,
                   const CommonFlags& common) {
  TROUPE_ASSIGN_OR_RETURN(const Servers* servers, program.NeedServers());
  ServerOptions options = flags.options;
  options.models.cluster = common.cluster;
  // A shell's variable that is not set must not leave the server open.
  if (flags.token_file == "")
    return InvalidArgument("--token-file needs the name of a file");
  options.front.token_file = flags.token_file.value_or("");
  TROUPE_RETURN_IF_ERROR(ChooseModel(flags, options));
  TROUPE_RETURN_IF_ERROR(ChooseAddresses(flags, options.front));
  TROUPE_RETURN_IF_ERROR(ChooseRunning(flags, options));
  for (const auto& [name, value] : flags.needless) {
    if (value) std::cerr << "troupe: " << name << " has no effect here\n";
  }
  options.on_ready = [&common](const std::vector<std::string>& urls) {
    Json::Value json;
    for (const std::string& url : urls) {
      json[url.substr(0, url.starts_with("http") ? 4 : url.find(':'))] = url;
      if (!common.json) std::cout << url << "\n";
    }
    if (common.json) PrintJson(json);
    std::cout.flush();
  };
  // Whoever reads the log may go away, and the server must not go with them.
  std::signal(SIGPIPE, SIG_IGN);
  return servers->serve_models(options, Interruption().token());
}

void AddOwnFlags(Command& command, ServeFlags& flags) {
  ServerOptions& options = flags.options;
  FrontOptions& front = options.front;
  command
      .Flag("MODEL", flags.model,
            "A SavedModel, or a folder of numbered versions")
      .Flag("--name,--model_name", options.name,
            "The model's name in requests; by default its folder's")
      .Flag("--http", front.http,
            absl::StrCat("HOST:PORT for REST, where port 0 is any free one; "
                         "with no address given, ",
                         kUsualHttp))
      .Flag("--grpc", front.grpc,
            absl::StrCat("The same for gRPC; with no address given, ",
                         kUsualGrpc))
      .Flag("--replicas", options.models.replicas,
            "Copies of each model, on workers of their own")
      .Flag("--max-batch", flags.max_batch,
            absl::StrCat("Merge requests up to this many rows; by default ",
                         QueueLimits::kUsualBatchRows, ", and 1 is off"))
      .Flag("--max-queue", options.models.queue.requests,
            absl::StrCat("Refuse a request if this many wait; by default ",
                         options.models.queue.requests))
      .Size("--max-request", front.most_request_bytes,
            "Refuse a larger request; by default 100MiB, and 2GiB for gRPC")
      .Seconds("--timeout", front.rest_timeout,
               "The deadline of a REST request; by default 30, and 0 is none")
      .Seconds("--poll", options.models.poll_interval,
               "Look for new versions this often; by default 1, and 0 is never")
      .Seconds("--drain-timeout", options.drain_timeout,
               "The time that requests have after SIGTERM; by default 30")
      .Flag("--token-file", flags.token_file,
            "Demand the bearer token that this file holds")
      .Flag("--tls-cert", front.tls_certificate,
            "Speak TLS on both protocols, with this PEM certificate")
      .Flag("--tls-key", front.tls_key, "The PEM file of its key")
      .Split()
      .Device()
      .MemoryLimit();
}

void AddTensorFlowServingFlags(Command& command, ServeFlags& flags) {
  ServerOptions& options = flags.options;
  command.Group("Options of TensorFlow Serving")
      .Flag("--port", flags.port, "gRPC's port, on every interface")
      .Flag("--rest_api_port", flags.rest_api_port,
            "REST's port, on every interface")
      .Flag("--model_base_path", flags.model_base_path, "As MODEL")
      .Flag("--model_config_file", options.config_file,
            "A file that lists the models, their versions and their labels")
      .Flag("--model_config_file_poll_wait_seconds", flags.config_poll_seconds,
            "Read that file again this often")
      .Flag("--allow_version_labels_for_unavailable_models",
            options.models.allow_early_labels,
            "Let a new label name a version that is not loaded")
      .Flag("--file_system_poll_wait_seconds", flags.poll_seconds, "As --poll")
      .Flag("--rest_api_timeout_in_ms", flags.rest_timeout_ms, "As --timeout")
      .Flag("--enable_batching", flags.enable_batching,
            "With =false, as --max-batch 1")
      .Flag("--batching_parameters_file", options.batching_file,
            "Take --max-batch from this file")
      .Flag(
          "--tensorflow_intra_op_parallelism,"
          "--tensorflow_session_parallelism",
          flags.threads, "As --threads")
      .Flag("--saved_model_tags", flags.tags,
            "Which graph of each SavedModel; by default serve")
      .Flag("--enable_model_warmup", options.models.warm_up,
            "With =false, run nothing on a version before it is served")
      .Flag("--ssl_config_file", options.front.ssl_config_file,
            "The keys for TLS on gRPC")
      .Flag("--monitoring_config_file", options.front.monitoring_config_file,
            "A further path for the metrics");
  command.Group("");  // These stay out of the help.
  for (const char* name : kNeedlessFlags)
    command.Flag(name, flags.needless[name], "");
}

}  // namespace

void AddServeCommand(CommandLine& command_line, const CliProgram& program) {
  const auto flags = std::make_shared<ServeFlags>();
  Command command = command_line.Add(
      "serve", "Answer REST and gRPC requests, as TensorFlow Serving does",
      "troupe serve models/fashion --http 127.0.0.1:8501",
      [&program, flags](const CommonFlags& common) {
        return Serve(program, *flags, common);
      });
  if (!command.is_chosen()) return;
  AddOwnFlags(command, *flags);
  AddTensorFlowServingFlags(command, *flags);
}

}  // namespace troupe
