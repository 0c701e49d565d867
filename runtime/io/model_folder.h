// The files of a SavedModel, apart from what is in them.
#ifndef TROUPE_RUNTIME_IO_MODEL_FOLDER_H_
#define TROUPE_RUNTIME_IO_MODEL_FOLDER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace troupe {

// Whether the path's last part is saved_model.pb or saved_model.pbtxt.
bool IsNamedAsSavedModel(const std::string& path);

// The path of that file in `folder`; empty if there is none.
std::string GraphFileIn(const std::string& folder);

std::string VariablesPrefixIn(const std::string& folder);

// The model's files, relative to its folder, with the graph last. Data and
// checkpoints may lie in the same folder, and are not among them.
absl::StatusOr<std::vector<std::string>> FilesOfSavedModel(
    const std::string& folder);

// Makes a SavedModel of the folder `to`, whose variables the caller has saved.
// It gets the assets of the model in the folder `from`, unless that is empty,
// and last of all `graph` as its saved_model.pb, or else that model's graph.
absl::Status CompleteSavedModel(const std::string& to, const std::string& from,
                                const std::string& graph = "");

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_MODEL_FOLDER_H_
