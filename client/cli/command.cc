#include "client/cli/command.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <type_traits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "actors/log.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/launch/device_source.h"
#include "runtime/core/near_names.h"

namespace troupe {
namespace {

template <typename T>
constexpr bool kIsOptional = std::is_same_v<T, std::optional<int>> ||
                             std::is_same_v<T, std::optional<std::string>>;

constexpr int kUsageError = 2;
constexpr double kLongestTimeoutSeconds = 1e9;
constexpr double kLargestSizeBytes = 1e18;

// Unlike CLI::Range, this refuses NaN.
CLI::Validator Within(double least, double most, const std::string& unit) {
  const auto check = [=](const std::string& text) -> std::string {
    double number = 0;
    if (absl::SimpleAtod(text, &number) && number >= least && number <= most)
      return "";
    return absl::StrCat("it must be from ", least, " to ", most, " ", unit);
  };
  return {check, ""};
}

// CLI11 would read "010" and "010KiB" as octal.
std::string InDecimal(std::string text) {
  const size_t start = std::min(text.find_first_not_of(" \t+-"), text.size());
  while (text[start] == '0' && absl::ascii_isdigit(text[start + 1]))
    text.erase(start, 1);
  return text;
}

// Rounds up, since a time of zero means no deadline.
template <typename Duration>
void AddSeconds(CLI::App& app, const std::string& name, Duration& value,
                double least, double most, const std::string& help) {
  app.add_option_function<double>(
         name,
         [&value](double seconds) {
           value = std::chrono::ceil<Duration>(
               std::chrono::duration<double>(seconds));
         },
         help)
      ->check(Within(least, most, "seconds"))
      ->type_name("SECONDS");
}

void AddCommonFlags(CLI::App& app, CommonFlags& flags) {
  const std::string own_group = app.option_defaults()->get_group();
  app.option_defaults()->group("Options of every command");
  Command(&app, flags)
      .Flag("--cluster", flags.cluster.cluster,
            "local://N, troupe://HOST:PORT, mpi:// or slurm://PARTITION; by "
            "default $TROUPE_CLUSTER")
      .Flag("--json", flags.json, "Print one JSON object")
      .Flag("--threads", flags.cluster.threads,
            "Threads for each device; by default its share of the cores")
      .Flag("--insecure", flags.cluster.insecure,
            "Do without TLS; allowed only on loopback")
      .Flag("--log-level", flags.cluster.log_level,
            "debug, info, warning, error or off; by default $TROUPE_LOG_LEVEL, "
            "or else info for serve, up, master and worker, and off for the "
            "rest");
  app.get_option("--log-level")->check([](const std::string& level) {
    return std::string(Log::Open(level).status().message());
  });
  app.get_option("--threads")->check(Within(0, 65536, "threads"));
  AddSeconds(app, "--failure-timeout", flags.cluster.failure_timeout, 0.1,
             86400,
             "The silence after which a process counts as lost; by default 10");
  app.option_defaults()->group(own_group);
}

// Empty if `app` was given no unknown flag.
std::string DescribeUnknownFlag(const CLI::App& app) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames())
      flags.push_back("--" + name);
  }
  for (const std::string& word : app.remaining()) {
    if (!word.starts_with("--") || word == "--") continue;
    const std::string flag = word.substr(0, word.find('='));
    return absl::StrCat("there is no flag '", flag, "'",
                        SuggestNames(flag, {flags.begin(), flags.end()}));
  }
  return "";
}

std::string DescribeUsageError(const CLI::App* program,
                               const CLI::Error& error) {
  const std::vector<CLI::App*> chosen = program->get_subcommands();
  std::string problem;
  if (!chosen.empty() &&
      dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr) {
    problem = program->remaining().empty()
                  ? DescribeUnknownFlag(*chosen[0])
                  : "the command comes first, and its flags after it";
  }
  return absl::StrCat(
      "troupe: ", problem.empty() ? error.what() : problem, "\nSee 'troupe ",
      chosen.empty() ? "" : chosen[0]->get_name() + " ", "--help'.\n");
}

// Throws, as the parser does, unless `word` is one of the program's commands.
void CheckCommand(const CLI::App& program, const std::string& word) {
  std::vector<absl::string_view> names;
  for (const CLI::App* command : program.get_subcommands({})) {
    if (command->get_name() == word) return;
    names.push_back(command->get_name());
  }
  throw CLI::ValidationError(absl::StrCat("there is no command '", word, "'",
                                          SuggestNames(word, names)));
}

}  // namespace

bool CommonFlags::NamesCluster() const {
  return ClusterName::IsGiven(cluster.cluster);
}

template <typename T>
Command& Command::Flag(const std::string& name, T& value,
                       const std::string& help) {
  if (app_ == nullptr) return *this;
  [[maybe_unused]] CLI::Option* option = nullptr;
  if constexpr (std::is_same_v<T, bool>) {
    app_->add_flag(name, value, help);
  } else if constexpr (kIsOptional<T>) {
    option = app_->add_option_function<typename T::value_type>(
        name, [&value](const auto& given) { value = given; }, help);
  } else {
    option = app_->add_option(name, value, help)
                 ->required(name[0] != '-')
                 ->allow_extra_args(false);
  }
  if constexpr (!std::is_same_v<T, bool> &&
                std::is_constructible_v<std::optional<int64_t>, T>)
    option->transform(InDecimal);
  return *this;
}

template Command& Command::Flag(const std::string&, bool&, const std::string&);
template Command& Command::Flag(const std::string&, int&, const std::string&);
template Command& Command::Flag(const std::string&, int64_t&,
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
  if (app_ == nullptr) return *this;
  const CLI::Validator within = Within(0, kLargestSizeBytes, "bytes");
  app_->add_option(name, value, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->transform(InDecimal)  // The last to be added is the first to run.
      ->transform(CLI::Validator(
          [within](std::string& text) {
            return text.starts_with('-') ? within(text) : "";
          },
          ""))
      ->check(within)
      ->type_name("SIZE");
  return *this;
}

Command& Command::Seconds(const std::string& name,
                          std::chrono::nanoseconds& value,
                          const std::string& help) {
  if (app_ == nullptr) return *this;
  AddSeconds(*app_, name, value, 0, kLongestTimeoutSeconds, help);
  return *this;
}

Command& Command::Group(const std::string& title) {
  if (app_ != nullptr) app_->option_defaults()->group(title);
  return *this;
}

Command& Command::Split() {
  if (app_ == nullptr) return *this;
  Flag("--split", common_.cluster.split,
       "Spread the model over this many workers");
  app_->get_option("--split")->check(
      Within(1, ClusterName::kMaxLocalWorkers, "workers"));
  return *this;
}

Command& Command::Device() {
  if (app_ == nullptr) return *this;
  Flag("--device", common_.cluster.device,
       "The workers' device: cpu, gpu or pjrt:PLUGIN.so");
  app_->get_option("--device")->check([](const std::string& choice) {
    return std::string(ParseDeviceChoice(choice).status().message());
  });
  return *this;
}

Command& Command::MemoryLimit() {
  return Size(
      "--memory-limit", common_.cluster.memory_limit,
      "The memory of each worker that this command starts, such as 2GiB");
}

struct CommandLine::State {
  CLI::App app{
      "Runs and trains TensorFlow graphs on one machine or many, without "
      "TensorFlow.",
      "troupe"};
  absl::Span<char*> arguments;
  std::string group;
  CommonFlags flags;
  std::map<const CLI::App*, std::function<absl::Status(const CommonFlags&)>>
      commands;
};

CommandLine::CommandLine(int argc, char** argv)
    : state_(std::make_unique<State>()) {
  state_->arguments = absl::MakeSpan(argv, argc);
  state_->app.require_subcommand(1);
  state_->app.set_version_flag("--version", TROUPE_VERSION);
  state_->app.failure_message(DescribeUsageError);
  state_->app.footer("'troupe COMMAND --help' gives its flags and an example.");
}

CommandLine::~CommandLine() = default;

void CommandLine::StartGroup(const std::string& title) {
  state_->group = title;
}

Command CommandLine::Add(const std::string& name, const std::string& summary,
                         const std::string& example,
                         std::function<absl::Status(const CommonFlags&)> run) {
  CLI::App* app = state_->app.add_subcommand(name, summary);
  app->group(state_->group)->footer("Example:\n  " + example);
  state_->commands[app] = std::move(run);
  // Declaring every command's flags would be a fifth of the program's start.
  if (std::ranges::none_of(state_->arguments,
                           [&](const char* word) { return word == name; }))
    return Command(nullptr, state_->flags);
  AddCommonFlags(*app, state_->flags);
  return Command(app, state_->flags);
}

int CommandLine::Run() {
  const int argc = static_cast<int>(state_->arguments.size());
  char** const argv = state_->arguments.data();
  CLI::App& program = state_->app;
  if (argc < 2) {
    std::cerr << program.help();
    return kUsageError;
  }
  try {
    if (argv[1][0] != '-') CheckCommand(program, argv[1]);
    program.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return program.exit(error) == 0 ? EXIT_SUCCESS : kUsageError;
  }
  absl::Status status =
      state_->commands[program.get_subcommands().front()](state_->flags);
  if (!std::cout.flush())
    status.Update(absl::DataLossError("cannot write to standard output"));
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "troupe: " << absl::StatusCodeToString(status.code()) << ": "
            << status.message() << "\n";
  // A usual exit would wait for an accelerator's compiler to end what it began.
  if (absl::IsDeadlineExceeded(status)) std::_Exit(EXIT_FAILURE);
  return EXIT_FAILURE;
}

}  // namespace troupe
