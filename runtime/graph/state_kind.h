// The kinds of state that can be moved out of a session and into one.
//
// Each piece of state is described by its holder: a placed node without inputs,
// whose attributes name the resource.
#ifndef TROUPE_RUNTIME_GRAPH_STATE_KIND_H_
#define TROUPE_RUNTIME_GRAPH_STATE_KIND_H_

#include <string>

#include "runtime/core/attributes.h"

namespace troupe {

// These two are only holders, and no graph may run them. Stored snapshots have
// the first, whose attribute "stream" names one random node's stream; without
// that it stands for all of a device's.
inline constexpr char kRandomStreamsHolder[] = "_GetRandomState";
// A copy of a client's file, for a worker that cannot see it. Its "shared_name"
// is the path.
inline constexpr char kLentFileHolder[] = "_LentFile";

// See runtime/io/model/large_constants.h. Its "shared_name" is the key.
inline constexpr char kLargeConstOp[] = "_LargeConst";
// The devices that have its value, if those are not just its own.
inline constexpr char kConstantDevicesAttr[] = "_devices";

// On the holder of a dense table, whose node has inputs: a list of their
// values, if they are constants. So it can be saved before that node has ever
// run.
inline constexpr char kHolderInputsAttr[] = "_inputs";

// The `shared_name` that asks for a new resource, without a name, on each call.
inline constexpr char kAnonymousName[] = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

// With the tensors that make up its value, which are called its parts.
enum class StateKind {
  kOther,              // It cannot be moved.
  kResourceVariable,   // The value.
  kReferenceVariable,  // The value.
  kStaticTable,        // The keys, then the values.
  kMutableTable,       // The same. A dense one has a row for each bucket.
  kRandomStreams,      // A string for each stream: key, counter and name.
  kConstant,           // The value.
  kLentFile,           // The bytes.
};

// Whether the holder of a variable or table gives a reference, and not a
// handle.
bool GivesReference(const std::string& op);

StateKind StateKindOf(const std::string& op);

inline bool IsVariable(StateKind kind) {
  return kind == StateKind::kResourceVariable ||
         kind == StateKind::kReferenceVariable;
}

inline bool IsTable(StateKind kind) {
  return kind == StateKind::kStaticTable || kind == StateKind::kMutableTable;
}

// A variable or table without a `shared_name` is known by its node's name. This
// ties it to `name` instead, so that the node's copies keep the same state.
inline void PinResourceName(const std::string& op, const std::string& name,
                            Attributes& attrs) {
  const StateKind kind = StateKindOf(op);
  if ((IsVariable(kind) || IsTable(kind)) &&
      attrs.String("shared_name").empty())
    attrs.Set("shared_name", AttrValue::String(name));
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_STATE_KIND_H_
