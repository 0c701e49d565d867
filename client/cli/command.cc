#include "client/cli/command.h"

#include <json/writer.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <map>
#include <type_traits>
#include <utility>

#include "absl/strings/str_format.h"

namespace troupe {
namespace {

template <typename T>
constexpr bool kIsOptional = std::is_same_v<T, std::optional<int>> ||
                             std::is_same_v<T, std::optional<std::string>>;

}  // namespace

template <typename T>
Command& Command::Flag(const std::string& name, T& value,
                       const std::string& help) {
  if constexpr (std::is_same_v<T, bool>) {
    app_.add_flag(name, value, help);
  } else if constexpr (kIsOptional<T>) {
    app_.add_option_function<typename T::value_type>(
        name, [&value](const auto& given) { value = given; }, help);
  } else {
    app_.add_option(name, value, help)
        ->required(name[0] != '-')
        ->allow_extra_args(false);
  }
  return *this;
}

template Command& Command::Flag(const std::string&, bool&, const std::string&);
template Command& Command::Flag(const std::string&, int&, const std::string&);
template Command& Command::Flag(const std::string&, int64_t&,
                                const std::string&);
template Command& Command::Flag(const std::string&, double&,
                                const std::string&);
template Command& Command::Flag(const std::string&, std::string&,
                                const std::string&);
template Command& Command::Flag(const std::string&, std::optional<int>&,
                                const std::string&);
template Command& Command::Flag(const std::string&, std::optional<std::string>&,
                                const std::string&);
template Command& Command::Flag(const std::string&, std::vector<std::string>&,
                                const std::string&);

Command& Command::Size(const std::string& name, int64_t& value,
                       const std::string& help) {
  app_.add_option(name, value, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("SIZE");
  return *this;
}

struct CommandLine::State {
  CLI::App app{
      "Runs and trains TensorFlow graphs on one machine or many, without "
      "TensorFlow.",
      "troupe"};
  CommonFlags flags;
  std::map<const CLI::App*, std::function<absl::Status(const CommonFlags&)>>
      commands;
};

CommandLine::CommandLine() : state_(std::make_unique<State>()) {
  state_->app.require_subcommand(1);
  state_->app.set_version_flag("--version", TROUPE_VERSION);
}

CommandLine::~CommandLine() = default;

Command CommandLine::Add(const std::string& name, const std::string& summary,
                         const std::string& example,
                         std::function<absl::Status(const CommonFlags&)> run) {
  CLI::App* app = state_->app.add_subcommand(name, summary);
  app->footer("Example:\n  " + example);
  state_->commands[app] = std::move(run);
  CommonFlags& flags = state_->flags;
  app->add_option_function<double>(
         "--failure-timeout",
         [&flags](double seconds) {
           flags.cluster.failure_timeout =
               std::chrono::round<std::chrono::milliseconds>(
                   std::chrono::duration<double>(seconds));
         },
         "Seconds of silence after which a process counts as lost; by default "
         "10")
      ->check(CLI::Range(0.1, 86400.0).description(""));
  return Command(*app)
      .Flag("--cluster", flags.cluster.cluster,
            "local://N, troupe://HOST:PORT, mpi:// or slurm://PARTITION; by "
            "default $TROUPE_CLUSTER")
      .Flag("--threads", flags.cluster.threads,
            "Threads for each device; by default its share of the cores")
      .Flag("--insecure", flags.cluster.insecure,
            "Do without TLS; allowed only on loopback")
      .Flag("--json", flags.json, "Print one JSON object");
}

int CommandLine::Run(int argc, char** argv) {
  try {
    state_->app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return state_->app.exit(error) == 0 ? EXIT_SUCCESS : 2;
  }
  const absl::Status status =
      state_->commands[state_->app.get_subcommands().front()](state_->flags);
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "troupe: " << absl::StatusCodeToString(status.code()) << ": "
            << status.message() << "\n";
  return EXIT_FAILURE;
}

void PrintJson(const Json::Value& value) {
  Json::StreamWriterBuilder writer;
  writer["indentation"] = "";
  std::cout << Json::writeString(writer, value) << std::endl;
}

void PrintTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      std::cout << row[i]
                << (i + 1 < row.size()
                        ? std::string(widths[i] - row[i].size() + 2, ' ')
                        : "");
    }
    std::cout << "\n";
  }
}

std::string ByteCount(int64_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  for (; amount >= 1024; amount /= 1024) ++unit;
  return absl::StrFormat("%.1f %ciB", amount, *unit);
}

}  // namespace troupe
