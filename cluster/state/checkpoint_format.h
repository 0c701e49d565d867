// A session's variables and tables as the entries of a checkpoint.
#ifndef TROUPE_CLUSTER_STATE_CHECKPOINT_FORMAT_H_
#define TROUPE_CLUSTER_STATE_CHECKPOINT_FORMAT_H_

#include <string>
#include <vector>

#include "cluster/state/state_store.h"
#include "runtime/io/checkpoint/checkpoint.h"

namespace troupe {

// In a training job's checkpoint: the key that marks it as one, and what comes
// before the keys of its variables and tables.
inline constexpr char kJobHeaderKey[] = "troupe/job";
inline constexpr char kJobVariables[] = "variables/";

// One tensor of a variable or a table, as its holder declares it.
struct DeclaredPart {
  std::string suffix;  // After a name, this makes the key of TensorFlow 1.
  DType dtype = DType::kInvalid;
  PartialShape shape;
};

// A variable or a mutable table, and the names under which it is kept when no
// saver decides that.
struct NamedState {
  // Whether a checkpoint can hold values of its types.
  bool HasStorableTypes() const;
  bool is_table() const { return parts.size() == 2; }

  int index = 0;  // In its StateList.
  pb::StateItem item;
  std::vector<std::string>
      names;  // One for each node of the graph that has it.
  std::vector<DeclaredPart> parts;
  // Whether it is an error that it has no value, or that a checkpoint lacks it.
  // What only a function names may never be used.
  bool is_required = false;
};

// The items that steps can change, in the order of `list`.
std::vector<NamedState> NameState(const pb::StateList& list);

// Adds to `writer` what the saver that `list` traces would write, if it traces
// one, and then `named`. Returns those of `named` that had values.
absl::StatusOr<std::vector<NamedState>> SaveState(ClientSession& session,
                                                  const pb::StateList& list,
                                                  std::vector<NamedState> named,
                                                  CheckpointWriter& writer);

// INVALID_ARGUMENT unless a tensor of the checkpoint `prefix` suits `part`.
absl::Status CheckFits(const std::string& name, const DeclaredPart& part,
                       const std::string& prefix, const TensorSource& saved);

std::vector<DeclaredPart> DeclaredPartsOf(const pb::NodeDef& holder);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_STATE_CHECKPOINT_FORMAT_H_
