// How `troupe run` shows and writes what it fetched.
#ifndef TROUPE_CLIENT_CLI_MODEL_RESULTS_H_
#define TROUPE_CLIENT_CLI_MODEL_RESULTS_H_

#include <json/value.h>

#include <string>

#include "troupe/session.h"

namespace troupe {

// A line for each on standard output, with its first elements.
void PrintResults(const NamedTensors& results);

// By name: `dtype`, `shape`, and `values` if they are few and JSON has a form
// for them.
Json::Value ToJson(const NamedTensors& results);

// Whether WriteResults could put `count` results in `path`.
absl::Status CheckResultsFile(const std::string& path, size_t count);

// As a .npy file if `path` ends so, and otherwise as a .npz.
absl::Status WriteResults(const NamedTensors& results, const std::string& path);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_MODEL_RESULTS_H_
