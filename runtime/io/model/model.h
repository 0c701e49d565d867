#ifndef TROUPE_RUNTIME_IO_MODEL_MODEL_H_
#define TROUPE_RUNTIME_IO_MODEL_MODEL_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/saved_model.pb.h"
#include "runtime/io/file_system.h"
#include "runtime/io/model/large_constants.h"
#include "runtime/io/model/signature.h"

namespace troupe {

// A file that a model reads, and the tensor to which its path is fed.
struct Asset {
  std::string tensor;
  std::string path;
};

// A GraphDef, or one meta graph of a SavedModel. To load one, run `restore_op`
// with `variables_prefix` fed to `filename_tensor`, and then `init_op`, feeding
// the assets to both. A string is empty if the model has no such thing.
struct Model {
  pb::MetaGraphDef meta_graph;
  std::map<std::string, Signature> signatures;
  std::string graph_file;
  std::string folder;  // Absolute.
  std::string variables_prefix;
  std::string restore_op;
  std::string save_tensor;
  std::string filename_tensor;
  std::string init_op;  // A node's name.
  std::vector<Asset> assets;
  LargeConstants constants;  // Views of the mapped `graph_file`.
};

// What to do with a SavedModel whose saver has variables to restore, and that
// has no checkpoint of them.
enum class IfVariablesLost { kRefuse, kReadGraph };

// Reads a GraphDef file, binary or text, or a SavedModel, given its folder or
// its saved_model.pb. No tags mean the only meta graph, or else "serve".
absl::StatusOr<Model> ReadModel(
    const std::string& path, const std::vector<std::string>& tags = {},
    IfVariablesLost if_lost = IfVariablesLost::kRefuse,
    const FileSystem& disk = FileSystem::Local(),
    SetAside set_aside = SetAside::kNone);

// The same, for a model that is to be run.
inline absl::StatusOr<Model> ReadModel(const std::string& path,
                                       const std::vector<std::string>& tags,
                                       SetAside set_aside) {
  return ReadModel(path, tags, IfVariablesLost::kRefuse, FileSystem::Local(),
                   set_aside);
}

// The paths within "assets" that any meta graph of a saved_model.pb names. One
// that is damaged is INVALID_ARGUMENT.
absl::StatusOr<std::set<std::string>> AssetsNamedIn(
    const std::string& graph_file);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_MODEL_MODEL_H_
