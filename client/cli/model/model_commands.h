// The commands that take a model.
#ifndef TROUPE_CLIENT_CLI_MODEL_MODEL_COMMANDS_H_
#define TROUPE_CLIENT_CLI_MODEL_MODEL_COMMANDS_H_

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/command.h"
#include "troupe/session.h"

namespace troupe {

struct ModelFlags {
  std::string model;
  std::vector<std::string> tags;
};

struct CallableFlags : ModelFlags {
  std::string signature;
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
  std::vector<std::string> targets;
  bool no_optimize = false;
};

// What the flags ask for, in the graph's own names.
struct RequestedCallable {
  static absl::StatusOr<RequestedCallable> From(
      const CallableFlags& flags,
      const std::map<std::string, Signature>& signatures);

  // For a published callable, whose feeds and fetches are fixed.
  static absl::StatusOr<RequestedCallable> From(const CallableFlags& flags,
                                                const ProgramShape& shape);

  // `status` of compiling `options`, with the signature's names if one of the
  // user's was not found.
  absl::Status Explain(const absl::Status& status) const;

  CallableOptions options;
  Signature signature;                  // Empty if none applies.
  std::vector<std::string> feed_files;  // Empty for a feed that was given none.
  std::vector<std::string> feed_labels;  // These two: as the user knows them.
  std::vector<std::string> fetch_labels;
};

struct RunFlags {
  std::optional<std::string> model;  // Or else `attach`.
  std::string attach;
  CallableFlags callable;
  std::vector<std::string> init;
  std::string out;
  int64_t repeat = 0;
  std::chrono::nanoseconds timeout{0};
  std::string restore;
  std::string save;
  bool profile = false;
  std::string trace;
};

struct PlanFlags {
  CallableFlags callable;
  bool dot = false;
  int64_t batch_size = 1;
  std::string stablehlo;  // A folder.
};

absl::Status RunModel(const CommonFlags& common, const RunFlags& flags);
absl::Status PlanModel(const CommonFlags& common, const PlanFlags& flags);
absl::Status InspectModel(const CommonFlags& common, const ModelFlags& flags);
absl::Status ListOps(const CommonFlags& common);

struct PublishFlags {
  std::string name;
  CallableFlags callable;
  std::vector<std::string> init;
};

absl::Status PublishModel(const CommonFlags& common, const PublishFlags& flags);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_MODEL_MODEL_COMMANDS_H_
